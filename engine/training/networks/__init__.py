"""Training of the networks. Only this package imports PyTorch."""
