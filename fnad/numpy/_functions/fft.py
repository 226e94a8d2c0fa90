"""`numpy.fft`."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from fnad.core.errors import DtypeError, InvalidValueError
from fnad.core.types import ArrayType, Value, is_inexact, real_dtype
from fnad.numpy.handles.convert import ArrayLike, apply, as_array
from fnad.numpy.handles.dispatch import implements
from fnad.primitives import regions, shapes, slicing
from fnad.primitives.arithmetic import conj
from fnad.primitives.fft import OPPOSITE_NORM, fft
from fnad.primitives.logic import cast

Axes = Sequence[int] | None


def _resized(x: Value, axis: int, size: int) -> Value:
    """`x` cut short along `axis`, or extended with zeros."""
    missing = size - x.shape[axis]
    if missing <= 0:
        return regions.slice_along(x, axis, slice(size)) if missing else x
    zeros = shapes.full_like(ArrayType(shapes.replaced(x.shape, axis, missing), x.dtype), 0)
    return slicing.concatenate(x, zeros, axis=axis)


def _transform(x: Value, kind: str, n: int | None, axis: int, norm: str | None) -> Value:
    norm = "backward" if norm is None else norm
    if norm not in OPPOSITE_NORM:
        raise InvalidValueError(f"Invalid norm value {norm!r}: use one of {list(OPPOSITE_NORM)}")
    if kind == "hfft":
        return _transform(conj(x), "irfft", n, axis, OPPOSITE_NORM[norm])
    if kind == "ihfft":
        return conj(_transform(x, "rfft", n, axis, OPPOSITE_NORM[norm]))
    if kind == "rfft" and x.dtype.kind == "c":
        raise DtypeError(f"rfft needs real numbers, not {x.dtype}: use fft")
    axis = normalize_axis_index(axis, x.ndim)
    default = 2 * (x.shape[axis] - 1) if kind == "irfft" else x.shape[axis]
    n = default if n is None else operator.index(n)
    if n < 1:
        raise InvalidValueError(f"Invalid number of FFT data points ({n}) specified.")
    given = x.dtype if is_inexact(x.dtype) else np.dtype(float)
    working = np.promote_types(given, np.float32 if kind == "rfft" else np.complex64)
    x = _resized(cast(x, working), axis, n // 2 + 1 if kind == "irfft" else n)
    result = fft(x, kind=kind, n=n, axis=axis, norm=norm)
    return cast(result, real_dtype(given)) if kind == "irfft" else result


def _along_one_axis(kind: str) -> None:
    @implements(getattr(np.fft, kind))
    def transform(
        a: ArrayLike, n: int | None = None, axis: int = -1, norm: Any = None, out: Any = None
    ) -> ArrayLike:
        return apply(_transform, a, kind=kind, n=n, axis=axis, norm=norm)


def _steps(kind: str, shape: Sequence[int], sizes: Any, axes: Axes) -> list[tuple[str, Any, int]]:
    """The transforms along one axis that make up one along several: `(kind, n, axis)`."""
    if sizes is not None and (axes is None or None in sizes):
        message = "Passing `s` without `axes`, or with None in it, is deprecated since NumPy 2.0."
        warnings.warn(message, DeprecationWarning, stacklevel=2)
    axes = range(-len(shape if sizes is None else sizes), 0) if axes is None else axes
    if sizes is None:
        sizes = [*[-1] * len(axes[:-1]), *[None] * len(axes[-1:])]
    if len(sizes) != len(axes):
        raise InvalidValueError("Shape and axes have different lengths.")
    pairs = [(shape[axis] if n == -1 else n, axis) for n, axis in zip(sizes, axes)]
    if kind in ("fft", "ifft"):
        return [(kind, n, axis) for n, axis in reversed(pairs)]
    others = [(kind.replace("r", ""), n, axis) for n, axis in pairs[:-1]]
    steps = [*others, (kind, *pairs[-1])]
    return steps[::-1] if kind == "rfft" else steps


def _along_many_axes(kind: str, suffix: str, default: Axes) -> None:
    @implements(getattr(np.fft, kind + suffix))
    def transform(
        a: ArrayLike, s: Any = None, axes: Axes = default, norm: Any = None, out: Any = None
    ) -> ArrayLike:
        def of_value(x: Value) -> Value:
            for step in _steps(kind, x.shape, s, axes):
                x = _transform(x, *step, norm)
            return x

        return apply(of_value, a)


for _kind in ("fft", "ifft", "rfft", "irfft"):
    _along_one_axis(_kind)
    _along_many_axes(_kind, "2", (-2, -1))
    _along_many_axes(_kind, "n", None)
_along_one_axis("hfft")
_along_one_axis("ihfft")


def _rolled_by_half(x: ArrayLike, axes: Any, direction: int) -> ArrayLike:
    x = as_array(x)
    axes = normalize_axis_tuple(range(x.ndim) if axes is None else axes, x.ndim, None, True)
    return np.roll(x, [direction * (x.shape[axis] // 2) for axis in axes], axes)


@implements(np.fft.fftshift)
def fftshift(x: ArrayLike, axes: Any = None) -> ArrayLike:
    return _rolled_by_half(x, axes, 1)


@implements(np.fft.ifftshift)
def ifftshift(x: ArrayLike, axes: Any = None) -> ArrayLike:
    return _rolled_by_half(x, axes, -1)
