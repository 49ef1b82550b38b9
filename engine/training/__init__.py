"""Trains a model from labeled arrays and a recipe."""

from sidelong.training.auto_recipe import derive_recipe
from sidelong.training.context import Progress, list_checkpoints
from sidelong.training.dataset import Example
from sidelong.training.recipe import Recipe, parse_recipe
from sidelong.training.trainer import train_model

__all__ = ["Example", "Progress", "Recipe", "derive_recipe", "list_checkpoints", "parse_recipe", "train_model"]
