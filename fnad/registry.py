"""Read-only views of the operations that fnad knows, by name.

`primitives` has the built-in ones, and `functions` the custom functions that were given a name.
"""

import importlib
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any

from fnad.core.primitive import PRIMITIVES, Primitive
from fnad.transforms.custom.definition import FUNCTIONS

__all__ = ["functions", "primitives"]

# Importing a module registers its primitives. These hold those that are not in `fnad.primitives`.
for _module in (
    "collectives",
    "control",
    "custom.callbacks",
    "custom.staged",
    "debug.nans",
    "debug.printing",
):
    importlib.import_module(f"fnad.transforms.{_module}")

primitives: Mapping[str, Primitive] = MappingProxyType(PRIMITIVES)
functions: Mapping[str, Callable[..., Any]] = FUNCTIONS
