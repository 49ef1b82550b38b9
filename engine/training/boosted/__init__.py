"""Training of the boosted pyramid and of classic cascades."""
