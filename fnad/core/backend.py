"""How an array library plugs in. Computation follows the data."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from fnad.core.types import Value

if TYPE_CHECKING:
    from fnad.core.primitive import Primitive


class Backend(dict["Primitive", Callable[..., Value]]):
    """Maps each primitive to the function that runs it on one library's arrays."""

    def __init__(self, name: str, xp: Any) -> None:
        self.name, self.xp = name, xp

    def override(self, kernels: Mapping[Primitive, Callable[..., Value]]) -> None:
        """Use these in place of the primitives' own forward rules."""
        self.update(kernels)

    def __missing__(self, primitive: Primitive) -> Callable[..., Value]:
        kernel = self[primitive] = partial(primitive.forward, self.xp)
        return kernel


HOST = Backend("numpy", np)

# The backends of other libraries, by the type of their arrays.
DEVICE_BACKENDS: dict[type, Backend] = {}
