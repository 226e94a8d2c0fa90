"""Reductions, running sums, sorting and convolution, for the dtypes that CuPy's kernels lack."""

from __future__ import annotations

from typing import Any

from fnad.backends.cupy.adapters import placed, without_bfloat16
from fnad.core.primitive import Primitive, Rule
from fnad.core.types import BOOL, INDEX, RealArray, Shape, type_of
from fnad.primitives import reductions, signals, sorting, sums


def _counting(forward: Rule) -> Rule:
    """`forward` on zeros and ones in place of booleans."""

    def kernel(xp: Any, x: RealArray, **params: Any) -> RealArray:
        if x.dtype != BOOL:
            return forward(xp, x, **params)
        return forward(xp, x.astype(INDEX), **params).astype(BOOL)

    return kernel


def _by_sorting(primitive: Primitive, name: str) -> Rule:
    """Partition by sorting, which is right for every `kth` and puts NaNs last."""

    def kernel(xp: Any, x: RealArray, *, axis: int, kth: Shape) -> RealArray:
        primitive.infer(type_of(x), axis=axis, kth=kth)
        return getattr(xp, name)(x, axis)

    return kernel


_ACCUMULATING = (
    sums.reduce_sum,
    reductions.reduce_prod,
    reductions.cumsum,
    reductions.cumprod,
)
_COMPARING = (
    reductions.reduce_max,
    reductions.reduce_min,
    reductions.argmax,
    reductions.argmin,
    sorting.sort,
    sorting.argsort,
)
_FORWARD_RULES: dict[Primitive, Rule] = {
    **{primitive: _counting(primitive.forward) for primitive in _ACCUMULATING},
    **{primitive: primitive.forward for primitive in _COMPARING},
    sorting.partition: _by_sorting(sorting.partition, "sort"),
    sorting.argpartition: _by_sorting(sorting.argpartition, "argsort"),
    # CuPy convolves by FFT, which spreads one NaN, or the largest element's rounding, everywhere.
    signals.convolve: signals.convolve_by_taps,
}

KERNELS = {primitive: placed(without_bfloat16(rule)) for primitive, rule in _FORWARD_RULES.items()}
