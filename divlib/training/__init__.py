"""The recipe, the loop and checkpoints."""

from divlib.evaluation import Scores
from divlib.models.checks import Diverged
from divlib.training.loop import fit
from divlib.training.recipe import Recipe
from divlib.training.speed import Speed

__all__ = ["Diverged", "Recipe", "Scores", "Speed", "fit"]
