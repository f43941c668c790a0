"""The 19 corruptions of CIFAR-C (Hendrycks and Dietterich, 2019) at five severities, for images of any size."""

from divlib.datasets.corruptions.apply import cached_corrupt, corrupt
from divlib.datasets.corruptions.table import CORRUPTIONS, FAMILIES

__all__ = ["CORRUPTIONS", "FAMILIES", "cached_corrupt", "corrupt"]
