"""Ways to fit a forward rule to a GPU."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from fnad.backends.placement import all_moved, without_repeats
from fnad.backends.registry import CPU
from fnad.core.backend import HOST
from fnad.core.primitive import Primitive, Rule
from fnad.core.types import DType, RealArray

_FLOAT32 = np.dtype(np.float32)


def here(xp: Any, x: RealArray) -> RealArray:
    """`x`, which is sent to the current GPU if it is on the host."""
    if type(x) is xp.ndarray:
        return x
    array = np.asarray(x)
    source = without_repeats(array) if array.size else array
    # Filling takes one launch, and no buffer to stage the data in.
    fills = source.size == 1 and source.dtype.kind != "V"
    out = xp.full(source.shape, source.flat[0], source.dtype) if fills else xp.array(source)
    return out if out.shape == array.shape else xp.broadcast_to(out, array.shape)


def each_result(function: Callable[[RealArray], RealArray], out: RealArray) -> RealArray:
    return list(map(function, out)) if isinstance(out, list | tuple) else function(out)


def placed(forward: Rule) -> Rule:
    """`forward`, with any operands that are on the host sent to the GPU first."""
    return lambda xp, *args, **params: forward(xp, *[here(xp, x) for x in args], **params)


def through_host(primitive: Primitive) -> Rule:
    """A kernel that uses NumPy, for what CuPy lacks. The data goes to the host and back."""

    def kernel(xp: Any, *args: RealArray, **params: Any) -> RealArray:
        with np.errstate(all="ignore"):  # Nothing else on a GPU warns.
            out = HOST[primitive](*all_moved(args, CPU), **params)
        return each_result(lambda x: here(xp, x), out)

    return kernel


def computed_in(dtype: DType) -> DType:
    """float32 for bfloat16, which CuPy stores and casts, but not all of its kernels take."""
    return _FLOAT32 if dtype.kind == "V" else dtype


def without_bfloat16(forward: Rule) -> Rule:
    """`forward` in float32, if its first operand is bfloat16."""

    def kernel(xp: Any, *args: RealArray, **params: Any) -> RealArray:
        dtype = args[0].dtype
        if computed_in(dtype) == dtype:
            return forward(xp, *args, **params)
        out = forward(xp, *[x.astype(computed_in(x.dtype), copy=False) for x in args], **params)
        return out.astype(dtype) if out.dtype == _FLOAT32 else out

    return kernel
