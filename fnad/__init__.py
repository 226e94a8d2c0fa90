"""Composable function transforms for ordinary NumPy code."""

import lazy_loader as _lazy_loader

from fnad.core.checkout import find_layers_beside as _find_layers_beside
from fnad.core.libraries import implemented_in as _implemented_in

__version__ = "0.1.0"

_find_layers_beside(__path__[0])
_implemented_in(scipy="fnad.scipy")

# The public names are listed in __init__.pyi.
__getattr__, __dir__, __all__ = _lazy_loader.attach_stub(__name__, __file__)
