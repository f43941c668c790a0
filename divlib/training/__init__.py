"""The recipe, the loop, checkpoints and evaluation."""

from divlib.training.evaluation import Scores, evaluate
from divlib.training.loop import Diverged, fit
from divlib.training.recipe import Recipe
from divlib.training.speed import Speed

__all__ = ["Diverged", "Recipe", "Scores", "Speed", "evaluate", "fit"]
