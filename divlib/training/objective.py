"""The released name of `divlib.training.step`, which notebooks that people have copied still import."""

from divlib.training.step import adversarial, check_feasible

__all__ = ["adversarial", "check_feasible"]
