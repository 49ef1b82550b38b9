"""Models: their schema, validation and serialization."""

# The imports are lazy, as `classic` both imports from this package and is imported by it.
lazy from sidelong.model.boosted import BoostedView
lazy from sidelong.model.network import ConvLayer, DenseNetwork, Network
lazy from sidelong.model.schema import BoostedLevel, Model

__all__ = ["BoostedLevel", "BoostedView", "ConvLayer", "DenseNetwork", "Model", "Network"]
