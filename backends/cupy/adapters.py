"""Ways to fit a forward rule to a GPU."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from fnad.backends.placement import all_moved, moved
from fnad.core.backend import HOST
from fnad.core.primitive import Primitive, Rule
from fnad.core.types import DType, Value

_FLOAT32 = np.dtype(np.float32)


def here(xp: Any, x: Value) -> Value:
    """`x` on the current GPU."""
    return x if type(x) is xp.ndarray else moved(x, xp.cuda.runtime.getDevice())


def each_result(function: Callable[[Value], Value], out: Value) -> Value:
    return list(map(function, out)) if isinstance(out, list | tuple) else function(out)


def placed(forward: Rule) -> Rule:
    """`forward`, once the constants among its operands have come from the host."""
    return lambda xp, *args, **params: forward(xp, *[here(xp, x) for x in args], **params)


def through_host(primitive: Primitive) -> Rule:
    """For what CuPy lacks. The host waits for the GPU, and the data crosses twice."""

    def kernel(xp: Any, *args: Value, **params: Any) -> Value:
        with np.errstate(all="ignore"):  # Nothing else on a GPU warns.
            out = HOST[primitive](*all_moved(args, None), **params)
        return each_result(lambda x: here(xp, x), out)

    return kernel


def computed_in(dtype: DType) -> DType:
    """CuPy stores and casts bfloat16, but not all of its kernels take it."""
    return _FLOAT32 if dtype.kind == "V" else dtype


def without_bfloat16(forward: Rule) -> Rule:
    """`forward` in float32, if its first operand is bfloat16."""

    def kernel(xp: Any, *args: Value, **params: Any) -> Value:
        dtype = args[0].dtype
        if computed_in(dtype) == dtype:
            return forward(xp, *args, **params)
        out = forward(xp, *[x.astype(computed_in(x.dtype), copy=False) for x in args], **params)
        return out.astype(dtype) if out.dtype == _FLOAT32 else out

    return kernel
