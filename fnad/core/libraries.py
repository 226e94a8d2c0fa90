"""Where fnad's versions of a library's functions are, so that they load when first needed.

A lower layer meets the call, and a higher one has the code. So the higher one says where that is.
"""

from __future__ import annotations

import functools
import importlib
from types import ModuleType

_MODULES: dict[str, str] = {}


def implemented_in(**modules: str) -> None:
    """Name, for each library, the module whose import registers its implementations."""
    _MODULES.update(modules)


@functools.cache
def load_implementations(library: str = "numpy") -> ModuleType:
    """Register them. That is left until the first is needed, to keep `import fnad` quick."""
    return importlib.import_module(_MODULES[library])
