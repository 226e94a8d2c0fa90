"""Read-only views of the operations that fnad knows, by name.

`primitives` has the built-in ones, and `functions` the custom functions that were given a name.
"""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any

# Importing a module registers its primitives. These hold those that are not in `fnad.primitives`.
import fnad.transforms.collectives
import fnad.transforms.control
import fnad.transforms.custom.opaque_call
import fnad.transforms.debug.nans
import fnad.transforms.debug.printing  # noqa: F401
from fnad.core.primitive import PRIMITIVES, Primitive
from fnad.transforms.custom.definition import FUNCTIONS

__all__ = ["functions", "primitives"]

primitives: Mapping[str, Primitive] = MappingProxyType(PRIMITIVES)
functions: Mapping[str, Callable[..., Any]] = FUNCTIONS
