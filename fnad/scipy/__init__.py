"""The parts of SciPy that take traced arrays. Each module has all of SciPy's names.

Under a transform, calls of SciPy itself come here, so a program need not import this. It is for
code that is not rewritten. A module's `__all__` lists what is covered.
"""

import importlib as _importlib
from types import ModuleType as _ModuleType

__all__ = [
    "fft",
    "integrate",
    "interpolate",
    "linalg",
    "ndimage",
    "optimize",
    "signal",
    "sparse",
    "spatial",
    "special",
    "stats",
]


def __getattr__(name: str) -> _ModuleType:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _importlib.import_module(f"{__name__}.{name}")


def __dir__() -> list[str]:
    return __all__
