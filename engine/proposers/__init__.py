"""Proposers: the first stage of a model, which searches tiles of the image pyramid for candidates."""
