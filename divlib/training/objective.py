"""The released name of `divlib.training.step`, which notebooks that people have copied still import."""

from divlib.training.step import adversarial

__all__ = ["adversarial"]
