"""Diverse, calibrated ensembles of image classifiers."""

import lazy_loader

__version__ = "0.2.0"
# The names in __init__.pyi are imported when they are first used, so that the command line can answer without PyTorch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
