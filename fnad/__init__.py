"""Composable function transforms for ordinary NumPy code."""

import lazy_loader as _lazy_loader

__version__ = "0.1.0"

# The public names are listed in __init__.pyi.
__getattr__, __dir__, __all__ = _lazy_loader.attach_stub(__name__, __file__)
