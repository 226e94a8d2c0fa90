"""The operations that fnad knows, by name.

`primitives` has the built-in ones, and `functions` the custom functions that were given a name.
Both are read-only mappings.
"""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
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

__all__ = ["functions", "primitives", "scope", "unregister"]

primitives: Mapping[str, Primitive] = MappingProxyType(PRIMITIVES)
functions: Mapping[str, Callable[..., Any]] = FUNCTIONS


def unregister(name: str) -> Callable[..., Any]:
    """Free the name of a custom function, and return that function, which can still be called."""
    return FUNCTIONS._unregister(name)  # type: ignore[no-any-return]


def scope() -> AbstractContextManager[None]:
    """A block after which `functions` is as it was. In it, a name that is taken may be taken again.

    There is one registry for all threads.
    """
    return FUNCTIONS._scope()
