"""Which function runs a primitive on real arrays. Computation follows the data.

This is all that the core needs of an array library. `fnad.backends` fills the tables in.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from fnad.core.types import PYTHON_SCALARS, RealArray

if TYPE_CHECKING:
    from fnad.core.primitive import Primitive


class Kernels(dict["Primitive", Callable[..., RealArray]]):
    """Maps each primitive to the function that runs it on the arrays of the module `xp`.

    A primitive that has been given no kernel gets its own forward rule.
    """

    def __init__(self, xp: Any) -> None:
        self.xp = xp

    def __missing__(self, primitive: Primitive) -> Callable[..., RealArray]:
        kernel = self[primitive] = partial(forward_rule(primitive), self.xp)
        return kernel


# Quicker forward rules that serve every backend.
FORWARD_OVERRIDES: dict[Primitive, Callable[..., RealArray]] = {}


def forward_rule(primitive: Primitive) -> Callable[..., RealArray]:
    return FORWARD_OVERRIDES.get(primitive, primitive.forward)


HOST = Kernels(np)
# The usual types of the host's values, which are quicker to look up than to test for.
HOST_TYPES = frozenset({np.ndarray, *np.sctypeDict.values(), *PYTHON_SCALARS})

# The kernels of the other backends, by the type of their arrays. It stays empty until such an
# array has been seen, so testing it is all that work on the host pays for devices.
DEVICE_BACKENDS: dict[type, Kernels] = {}
