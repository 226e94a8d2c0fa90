"""The CuPy backend: runs each primitive on the GPU that holds its operands, with NumPy's answer.

Most forward rules serve as they are. The modules here replace those for which CuPy has no
function, or one that differs from NumPy's.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from fnad.backends.cupy import elementwise, indexing, linalg, reductions
from fnad.backends.cupy.adapters import each_result, here, placed
from fnad.backends.placement import common_gpu, own_constants_move, transfer
from fnad.core.backend import DEVICE_BACKENDS, Backend, forward_rule
from fnad.core.primitive import Primitive, Rule
from fnad.core.types import Value

# Each takes `xp` and operands that may still be on the host, while their GPU is the current one.
_KERNELS = indexing.KERNELS | linalg.KERNELS | reductions.KERNELS


def _kernel(primitive: Primitive) -> Rule:
    if primitive in _KERNELS:
        return _KERNELS[primitive]
    return elementwise.kernel(primitive) if primitive.signature else placed(forward_rule(primitive))


class CupyBackend(Backend):
    def __init__(self, xp: Any) -> None:
        super().__init__("cupy", xp)
        self[transfer] = partial(transfer.forward, xp)

    def __missing__(self, primitive: Primitive) -> Callable[..., Value]:
        xp, kernel = self.xp, _kernel(primitive)

        def run(*args: Value, **params: Any) -> Value:
            with xp.cuda.Device(common_gpu(args)), own_constants_move():
                # A branch, or a sum of nothing, may give a constant.
                return each_result(partial(here, xp), kernel(xp, *args, **params))

        self[primitive] = run
        return run


def backend_for(xp: Any) -> Backend:
    """The backend for the arrays of the module `xp`, which from now on are recognised."""
    return DEVICE_BACKENDS.setdefault(xp.ndarray, CupyBackend(xp))
