"""Prediction, scoring and calibration."""

from divlib.evaluation.scores import Scores, evaluate

__all__ = ["Scores", "evaluate"]
