"""The recursive filters and the convolutions of `scipy.signal`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import fft, signal

import fnad.numpy as fnp
from fnad import lax
from fnad.core.errors import InvalidValueError, ShapeError
from fnad.numpy.handles.convert import ArrayLike
from fnad.scipy._counterparts.correlation import valid_convolution
from fnad.scipy._counterparts.registry import checked, replaces, replaces_each


def _normalised(b: Any, a: Any, dtype: Any = bool) -> tuple[ArrayLike, ArrayLike]:
    """With one length, and with 1 as the first of `a`."""
    b, a = fnp.atleast_1d(b), fnp.atleast_1d(a)
    if b.ndim != 1 or a.ndim != 1:
        raise ShapeError("The coefficients of a filter must be 1-D.")
    dtype, n = np.result_type(b.dtype, a.dtype, dtype), max(len(a), len(b))
    dtype = dtype if dtype.kind in "fc" else float
    first = checked(a[0], a[0] != 0, "The first denominator coefficient of a filter must not be 0.")
    b, a = (fnp.pad(x.astype(dtype), (0, n - len(x))) / first.astype(dtype) for x in (b, a))
    return b, a


def _filtered(
    b: ArrayLike, a: ArrayLike, x: ArrayLike, state: ArrayLike
) -> tuple[ArrayLike, ArrayLike]:
    """The transposed direct form II, along the first axis of `x`. The delays lead in `state`."""
    if len(a) == 1:
        return b[0] * x, state
    lead, b, a = b[0], *(c[1:].reshape(-1, *[1] * (x.ndim - 1)) for c in (b, a))

    def step(state: ArrayLike, sample: ArrayLike) -> tuple[ArrayLike, ArrayLike]:
        y = state[0] + lead * sample
        return fnp.concatenate([state[1:], fnp.zeros_like(state[:1])]) + sample * b - y * a, y

    state, y = lax.scan(step, fnp.asarray(state, a.dtype), x.astype(a.dtype))
    return y, state


@replaces(signal.lfilter)
def _lfilter(b: Any, a: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    x, given = fnp.moveaxis(fnp.asarray(x), axis, 0), [] if zi is None else [fnp.asarray(zi)]
    is_recursive = fnp.size(a) > 1
    b, a = _normalised(b, a, np.result_type(*[each.dtype for each in (x, *given)]))
    shape = (len(a) - 1, *x.shape[1:])
    if zi is None and not is_recursive:
        padded = fnp.pad(x.astype(b.dtype), [(shape[0], 0)] + [(0, 0)] * (x.ndim - 1))
        return fnp.moveaxis(valid_convolution(padded, b.reshape(-1, *[1] * (x.ndim - 1))), 0, axis)
    state = fnp.zeros(shape) if zi is None else fnp.moveaxis(given[0], axis, 0)
    if state.ndim != x.ndim or len(state) != shape[0]:
        raise ShapeError(f"Unexpected shape for zi: found {given[0].shape}, for {shape[0]} delays.")
    y, state = (
        fnp.moveaxis(each, 0, axis) for each in _filtered(b, a, x, fnp.broadcast_to(state, shape))
    )
    return y if zi is None else (y, state)


@replaces(signal.lfilter_zi)
def _state_at_rest(b: Any, a: Any) -> ArrayLike:
    """Under a constant input of 1, each delay holds the terms of the later ones."""
    b, a = _normalised(b, a)
    return fnp.cumsum((b - a * (b.sum() / a.sum()))[:0:-1])[::-1]


@replaces(signal.sosfilt)
def _sosfilt(sos: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    sos, y = fnp.atleast_2d(sos), fnp.moveaxis(fnp.asarray(x), axis, 0)
    if sos.ndim != 2 or sos.shape[1] != 6:
        raise ShapeError("sos array must be shape (n_sections, 6)")
    sos, shape = (
        checked(sos, fnp.all(sos[:, 3] == 1), "sos[:, 3] should be all ones"),
        (len(sos), 2, *y.shape[1:]),
    )
    states = (
        fnp.zeros(shape, bool)
        if zi is None
        else fnp.moveaxis(fnp.asarray(zi), axis % y.ndim + 1, 1)
    )
    if states.shape != shape:
        raise ShapeError(
            f"Invalid zi shape {fnp.shape(zi)}, for {len(sos)} sections and axis={axis}."
        )
    dtype = np.result_type(sos.dtype, y.dtype, states.dtype, np.float32)
    section = lambda y, row: _filtered(row[0][:3], row[0][3:], y, row[1])
    y, states = lax.scan(section, y.astype(dtype), (sos.astype(dtype), states.astype(dtype)))
    y = fnp.moveaxis(y, 0, axis)
    return y if zi is None else (y, fnp.moveaxis(states, 1, axis % y.ndim + 1))


def _operands(in1: Any, in2: Any) -> tuple[ArrayLike, ArrayLike]:
    a, b = fnp.asarray(in1), fnp.asarray(in2)
    if a.ndim != b.ndim:
        raise ShapeError("in1 and in2 should have the same dimensionality")
    dtype = np.result_type(a.dtype, b.dtype)
    return a.astype(dtype), b.astype(dtype)


def _margins(mode: str, a: ArrayLike, b: ArrayLike, axes: Sequence[int]) -> list[tuple[int, int]]:
    """For each axis, how far the result reaches beyond where `b` lies wholly within `a`."""
    if mode not in ("full", "same", "valid"):
        raise InvalidValueError("acceptable mode flags are 'valid', 'same', or 'full'")

    def of_taps(n: int) -> tuple[int, int]:
        return {"full": (n - 1, n - 1), "same": (n // 2, (n - 1) // 2), "valid": (0, 0)}[mode]

    return [of_taps(n) if axis in axes else (0, 0) for axis, n in enumerate(b.shape)]


def _larger_first(a: ArrayLike, b: ArrayLike, axes: Sequence[int]) -> tuple[ArrayLike, ArrayLike]:
    for first, second in ((a, b), (b, a)):
        if all(first.shape[axis] >= second.shape[axis] for axis in axes):
            return first, second
    raise ShapeError(
        "For 'valid' mode, one must be at least as large as the other in every dimension"
    )


@replaces(signal.fftconvolve, signal.oaconvolve)
def _by_transforms(in1: Any, in2: Any, mode: str = "full", axes: Any = None) -> ArrayLike:
    a, b = _operands(in1, in2)
    axes = np.lib.array_utils.normalize_axis_tuple(range(a.ndim) if axes is None else axes, a.ndim)
    axes = [axis for axis in axes if 1 not in (a.shape[axis], b.shape[axis])]
    wanted = a.shape
    a, b = _larger_first(a, b, axes) if mode == "valid" else (a, b)
    is_real = a.dtype.kind != "c"
    sizes = [fft.next_fast_len(a.shape[axis] + b.shape[axis] - 1, is_real) for axis in axes]
    there, back = (fnp.fft.rfftn, fnp.fft.irfftn) if is_real else (fnp.fft.fftn, fnp.fft.ifftn)
    full = back(there(a, sizes, axes) * there(b, sizes, axes), sizes, axes) if axes else 1.0 * a * b
    key = []
    for axis, (before, after) in enumerate(_margins(mode, a, b, axes)):
        n = full.shape[axis]
        if axis in axes:
            key.append(slice(b.shape[axis] - 1 - before, a.shape[axis] + after))
        else:
            key.append(
                slice((n - wanted[axis]) // 2, (n + wanted[axis]) // 2)
                if mode == "same"
                else slice(n)
            )
    return full[tuple(key)]


def _directly(
    a: ArrayLike, b: ArrayLike, mode: str, /, is_mirrored: bool = False, **padding: Any
) -> ArrayLike:
    a, b = _larger_first(a, b, range(a.ndim)) if mode == "valid" else (a, b)
    margins = [pair[:: -1 if is_mirrored else 1] for pair in _margins(mode, a, b, range(a.ndim))]
    return valid_convolution(fnp.pad(a, margins, **padding), b) if a.ndim else a * b


@replaces_each(signal.convolve, signal.correlate)
def _convolve(
    function: Any, in1: Any, in2: Any, mode: str = "full", method: str = "auto"
) -> ArrayLike:
    a, b = _operands(in1, in2)
    b = fnp.conj(fnp.flip(b)) if function is signal.correlate else b
    if method == "auto":
        method = signal.choose_conv_method(
            *[np.broadcast_to(np.zeros((), x.dtype), x.shape) for x in (a, b)], mode
        )
    return (
        _by_transforms(a, b, mode)
        if method == "fft" and a.dtype.kind in "fc"
        else _directly(a, b, mode)
    )


@replaces_each(signal.convolve2d, signal.correlate2d)
def _convolve_2d(
    function: Any,
    in1: Any,
    in2: Any,
    mode: str = "full",
    boundary: str = "fill",
    fillvalue: Any = 0,
) -> ArrayLike:
    (a, b), is_correlation = _operands(in1, in2), function is signal.correlate2d
    if a.ndim != 2:
        raise ShapeError(f"{function.__name__} inputs must both be 2-D arrays")
    modes = {"wrap": "wrap", "circular": "wrap", "symm": "symmetric", "symmetric": "symmetric"}
    if boundary not in (*modes, "fill", "pad"):
        raise InvalidValueError("Acceptable boundary flags are 'fill', 'wrap' and 'symm'.")
    padding = {"mode": modes[boundary]} if boundary in modes else {"constant_values": fillvalue}
    return _directly(
        a, fnp.conj(fnp.flip(b)) if is_correlation else b, mode, is_correlation, **padding
    )
