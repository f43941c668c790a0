"""Prediction, scoring and calibration."""

from divlib.evaluation.calibration import calibrate
from divlib.evaluation.scores import Scores, evaluate

__all__ = ["Scores", "calibrate", "evaluate"]
