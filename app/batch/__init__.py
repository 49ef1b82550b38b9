"""Batch export of files: planning, resume and Dask."""
