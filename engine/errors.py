"""The engine's exceptions, in their own module so that catching one imports nothing else."""


class ModelError(ValueError):
    """A model that cannot be found, read or run."""


class TrainingError(ValueError):
    """A recipe or a set of images from which no model can be trained."""
