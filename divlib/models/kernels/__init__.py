"""Faster CPU kernels, which divlib's own layers call. They differ from PyTorch's only in rounding."""

from divlib.models.kernels.compiler import available

__all__ = ["VERSION", "available"]

VERSION = "3"  # raised when their speed changes, since records are then no longer alike in their times
