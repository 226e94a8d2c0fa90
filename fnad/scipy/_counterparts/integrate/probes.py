"""What an adaptive integrator watches: a derivative in a generic direction, and the switches."""

from __future__ import annotations

from typing import Any

import numpy as np

import fnad.numpy as fnp
from fnad.core.types import Value, is_inexact
from fnad.numpy.handles.convert import ArrayLike, read, wrap
from fnad.primitives.logic import cast
from fnad.primitives.masks import ended, seeded
from fnad.primitives.shapes import or_zeros
from fnad.transforms.autodiff.derivatives import stop_gradient
from fnad.transforms.autodiff.forward import ForwardTrace
from fnad.transforms.custom.switches import switches_of
from fnad.transforms.custom.traced_function import TracedFunction


def direction_for(x: ArrayLike, seed: int) -> ArrayLike:
    """A change of each element by about its own size. The weights differ, so that none cancel."""
    weights = np.random.default_rng(seed).uniform(0.5, 1.0, x.shape)
    return (weights * fnp.where((x == 0) | ~fnp.isfinite(x), 1, fnp.abs(x))).astype(x.dtype)


def frozen(function: TracedFunction) -> TracedFunction:
    """The function, with no derivatives in what it closes over."""
    return function.over(
        [stop_gradient(x) if is_inexact(x.dtype) else x for x in function.captured]
    )


def _operands(function: TracedFunction, args: Any) -> list[Value]:
    given = map(read, [*function.captured, *args])
    return [cast(x, type_.dtype) for x, type_ in zip(given, function.program.input_types)]


def probed(function: TracedFunction, args: Any, tangents: Any) -> tuple[ArrayLike, ArrayLike]:
    """The result, and its derivative as the arguments and all that it closes over move.

    Where that derivative is not finite it is given as 0, as no step would be short enough for it.
    """
    own = [
        read(direction_for(fnp.asarray(x), seed)) if is_inexact(x.dtype) else None
        for seed, x in enumerate(function.captured, 1)
    ]
    moving = [*own, *(None if t is None else read(t) for t in tangents)]
    with ForwardTrace("jvp") as trace:
        value, slope = trace.split(
            *function.program(*map(trace.join, _operands(function, args), map(seeded, moving)))
        )
    found = wrap(or_zeros(ended(slope), value))
    return wrap(value), fnp.where(fnp.isfinite(found), found, 0)


def switches(function: TracedFunction, *args: ArrayLike) -> ArrayLike:
    """A vector, one of whose elements changes sign wherever the function jumps or has a kink."""
    varying = (False,) * len(function.captured) + (True,) * len(args)
    return wrap(switches_of(function.program, varying)(*_operands(function, args))[0])


def are_crossed(before: ArrayLike, after: ArrayLike) -> ArrayLike:
    """Which switches have changed sign. One that is NaN was in a branch that was not taken."""
    return ((before < 0) & (after >= 0)) | ((before > 0) & (after <= 0))
