"""The released name of `divlib.spec.Spec`."""

from divlib.spec import Spec

__all__ = ["Spec"]
