"""Runs each primitive on the GPU that holds its operands, with NumPy's answer.

Most forward rules serve as they are. The modules imported here replace those for which CuPy has
no function, or one that differs from NumPy's.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from fnad.backends.cupy import elementwise, indexing, linalg, reductions
from fnad.backends.cupy.adapters import each_result, here, placed
from fnad.backends.placement import common_device, own_constants_move, transfer
from fnad.core.backend import Kernels, forward_rule
from fnad.core.primitive import Primitive, Rule
from fnad.core.types import RealArray

# Each takes `xp` and operands that may still be on the host, while their GPU is the current one.
_KERNELS = indexing.KERNELS | linalg.KERNELS | reductions.KERNELS


def _kernel(primitive: Primitive) -> Rule:
    if primitive in _KERNELS:
        return _KERNELS[primitive]
    return elementwise.kernel(primitive) if primitive.signature else placed(forward_rule(primitive))


class CupyKernels(Kernels):
    def __init__(self, xp: Any) -> None:
        super().__init__(xp)
        self[transfer] = partial(transfer.forward, xp)

    def __missing__(self, primitive: Primitive) -> Callable[..., RealArray]:
        xp, kernel = self.xp, _kernel(primitive)

        def run(*args: RealArray, **params: Any) -> RealArray:
            with xp.cuda.Device(common_device(args).number), own_constants_move():
                # A result may be a constant on the host, as that of a branch or an empty sum is.
                return each_result(partial(here, xp), kernel(xp, *args, **params))

        self[primitive] = run
        return run
