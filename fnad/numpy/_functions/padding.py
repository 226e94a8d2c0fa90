"""`numpy.pad`. Each axis in turn gets a border on either side."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from fnad.core.errors import DtypeError, InvalidValueError
from fnad.numpy._functions.joining import concatenate
from fnad.numpy._functions.views import along
from fnad.numpy.handles.convert import ArrayLike, as_array, concrete
from fnad.numpy.handles.dispatch import implements
from fnad.numpy.handles.ufuncs import cast
from fnad.primitives.shapes import replaced

# `border(x, axis, width, option)` is what goes before `x`. What goes after is its mirror image.
Border = Callable[[Any, int, int, Any], Any]


def _filled(x: ArrayLike, axis: int, width: int, fill: ArrayLike) -> ArrayLike:
    return np.broadcast_to(as_array(cast(fill, x.dtype)), replaced(x.shape, axis, width))


def _edge(x: ArrayLike, axis: int, width: int, _: Any) -> ArrayLike:
    return _filled(x, axis, width, x[along(axis, slice(1))])


def _ramp(x: ArrayLike, axis: int, width: int, end: ArrayLike) -> ArrayLike:
    return np.linspace(end, x[along(axis, 0)], width, endpoint=False, dtype=x.dtype, axis=axis)


def _statistic(function: Callable[..., Any]) -> Border:
    def border(x: ArrayLike, axis: int, width: int, length: Any) -> ArrayLike:
        if length is not None and length < 0:
            raise InvalidValueError("index can't contain negative values")
        part = x if length is None else x[along(axis, slice(round(length)))]
        value = function(part, axis=axis, keepdims=True)
        rounds = x.dtype.kind in "iu" and value.dtype.kind == "f"
        return _filled(x, axis, width, np.rint(value) if rounds else value)

    return border


def _wrapped(x: ArrayLike, axis: int, width: int, _: Any) -> ArrayLike:
    length = x.shape[axis]
    return x[along(axis, slice(-width, None) if width <= length else np.arange(-width, 0) % length)]


def _reflection(*, repeats_edge: bool) -> Border:
    def border(x: ArrayLike, axis: int, width: int, reflect_type: str) -> ArrayLike:
        if x.shape[axis] == 1:
            return _edge(x, axis, width, None)
        skipped = 0 if repeats_edge else 1
        pieces: list[ArrayLike] = []
        while width:
            count = min(width, x.shape[axis] - skipped)
            image = np.flip(x[along(axis, slice(count + skipped))], axis)
            x = 2 * x[along(axis, slice(1))] - image if reflect_type == "odd" else image
            pieces.insert(0, x[along(axis, slice(count))])
            width -= count
        return concatenate(pieces, axis) if len(pieces) > 1 else pieces[0]

    return border


# For each mode: its border, and the keyword that it takes with its default.
_MODES: dict[str, tuple[Border, str | None, Any]] = {
    "constant": (_filled, "constant_values", 0),
    "empty": (_filled, None, 0),
    "edge": (_edge, None, None),
    "wrap": (_wrapped, None, None),
    "linear_ramp": (_ramp, "end_values", 0),
    "maximum": (_statistic(np.max), "stat_length", None),
    "minimum": (_statistic(np.min), "stat_length", None),
    "mean": (_statistic(np.mean), "stat_length", None),
    "median": (_statistic(np.median), "stat_length", None),
    "reflect": (_reflection(repeats_edge=False), "reflect_type", "even"),
    "symmetric": (_reflection(repeats_edge=True), "reflect_type", "even"),
}


def _pairs(option: Any, ndim: int) -> Any:
    """One value for before and one for after, for each axis."""
    if option is None or isinstance(option, str) or np.isscalar(option):
        return [(option, option)] * ndim
    return np.broadcast_to(as_array(option), (ndim, 2))


def _widths(pad_width: Any, ndim: int) -> Any:
    if isinstance(pad_width, dict):
        given, pad_width = pad_width, np.zeros((ndim, 2), int)
        for axis, width in given.items():
            pad_width[axis] = width
    widths = concrete(pad_width, "The shape of np.pad's result")
    if widths.dtype.kind not in "iu":
        raise DtypeError("`pad_width` must be of integral type.")
    if (widths < 0).any():
        raise InvalidValueError("index can't contain negative values")
    return np.broadcast_to(widths, (ndim, 2)).tolist()


def _pad_by_function(x: ArrayLike, widths: Any, function: Any, options: Any) -> ArrayLike:
    padded = pad(x, widths).copy()
    for axis, pair in enumerate(widths):
        lines = np.moveaxis(padded, axis, -1)
        for index in np.ndindex(lines.shape[:-1]):
            function(lines[index], tuple(pair), axis, options)
    return padded


@implements(np.pad)
def pad(array: ArrayLike, pad_width: Any, mode: Any = "constant", **kwargs: Any) -> ArrayLike:
    x = as_array(array)
    widths = _widths(pad_width, x.ndim)
    if callable(mode):
        return _pad_by_function(x, widths, mode, kwargs)
    if mode not in _MODES:
        raise InvalidValueError(f"mode {mode!r} is not supported")
    border, keyword, default = _MODES[mode]
    if unknown := set(kwargs) - {keyword}:
        raise InvalidValueError(f"unsupported keyword arguments for mode {mode!r}: {unknown}")
    options = _pairs(next(iter(kwargs.values()), default), x.ndim)
    for axis, ((before, after), (first, last)) in enumerate(zip(widths, options)):
        if not before and not after:
            continue
        if x.shape[axis] == 0 and border is not _filled:
            raise InvalidValueError(f"can't extend empty axis {axis} using mode {mode!r}")
        parts = [border(x, axis, before, first), x] if before else [x]
        if after and border is _filled:
            parts.append(border(x, axis, after, last))
        elif after:
            parts.append(np.flip(border(np.flip(x, axis), axis, after, last), axis))
        x = concatenate(parts, axis)
    return x
