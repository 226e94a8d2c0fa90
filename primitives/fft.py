"""Discrete Fourier transforms along one axis."""

from __future__ import annotations

import numpy as np

from fnad.core.errors import DtypeError, InvalidValueError, ShapeError
from fnad.core.primitive import Primitive
from fnad.core.types import ArrayType, Value, real_dtype
from fnad.primitives.arithmetic import conj, multiply
from fnad.primitives.families import linear, require_axes
from fnad.primitives.masks import anywhere_along, restricted
from fnad.primitives.shapes import replaced

# Each way to scale, with the one that scales the opposite transform by the same factor.
OPPOSITE_NORM = {"backward": "forward", "ortho": "ortho", "forward": "backward"}


def _fft_type(x: ArrayType, *, kind: str, n: int, axis: int, norm: str) -> ArrayType:
    require_axes((axis,), x)
    if kind not in ("fft", "ifft", "rfft", "irfft") or norm not in OPPOSITE_NORM or n < 1:
        raise InvalidValueError(f"there is no {kind!r} of {n} points with the norm {norm!r}")
    if x.dtype.char not in ("fdg" if kind == "rfft" else "FDG"):
        raise DtypeError(f"{kind} does not take {x.dtype}")
    if x.shape[axis] != (n // 2 + 1 if kind == "irfft" else n):
        raise ShapeError(f"axis {axis} of shape {x.shape} does not fit an {kind} of {n} points")
    shape = replaced(x.shape, axis, n // 2 + 1 if kind == "rfft" else n)
    return ArrayType(shape, real_dtype(x.dtype) if kind == "irfft" else np.result_type(x.dtype, 1j))


def _multiplicity(n: int, axis: int, model: Value) -> Value:
    """How many of the `n` frequencies each one in a half spectrum stands for."""
    frequency = np.arange(n // 2 + 1).reshape(replaced((1,) * model.ndim, axis, -1))
    return np.where(2 * frequency % n, 2, 1).astype(real_dtype(model.dtype))


def _fft_transpose(g: Value, _: Value, *, kind: str, n: int, axis: int, norm: str) -> Value:
    if kind in ("fft", "ifft"):  # Their matrices are symmetric.
        return fft(g, kind=kind, n=n, axis=axis, norm=norm)
    counts, norm = _multiplicity(n, axis, g), OPPOSITE_NORM[norm]
    if kind == "rfft":
        return fft(multiply(conj(g), 1 / counts), kind="irfft", n=n, axis=axis, norm=norm)
    return multiply(conj(fft(g, kind="rfft", n=n, axis=axis, norm=norm)), counts)


# The function of `numpy.fft` that `kind` names, on an operand that has the length it needs.
fft: Primitive = linear(
    "fft",
    forward=lambda xp, x, *, kind, n, axis, norm: getattr(xp.fft, kind)(x, n, axis, norm),
    infer=_fft_type,
    transpose=_fft_transpose,
    moves_elements=False,
    with_masks=lambda masks, x, *, axis, **params: restricted(
        fft(x, axis=axis, **params), anywhere_along(masks[0], [axis])
    ),
    batch=lambda _, x, *, axis, **params: fft(x, axis=axis + 1, **params),
)
