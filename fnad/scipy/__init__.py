"""Parts of SciPy that also take traced arrays."""

import importlib as _importlib
from types import ModuleType as _ModuleType

__all__ = ["linalg", "special"]


def __getattr__(name: str) -> _ModuleType:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _importlib.import_module(f"{__name__}.{name}")


def __dir__() -> list[str]:
    return __all__
