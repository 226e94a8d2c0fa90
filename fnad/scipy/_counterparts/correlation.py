"""The sum of shifted products that filters of `scipy.signal` and `scipy.ndimage` come down to."""

from __future__ import annotations

import numpy as np

import fnad.numpy as fnp
from fnad.numpy.handles.convert import ArrayLike, apply, is_traced
from fnad.primitives.signals import convolve

# Up to this many taps, a sum of slices fuses with its neighbours, and compiles quickly enough.
_MOST_SLICES = 32


def valid_convolution(x: ArrayLike, kernel: ArrayLike) -> ArrayLike:
    """The part of the convolution for which the kernel lies wholly within `x`."""
    longest = int(np.argmax(kernel.shape))
    by_lines = kernel.size > _MOST_SLICES
    x, kernel = (fnp.moveaxis(each, longest, -1) for each in (x, kernel))
    taps, terms = kernel.shape[:-1] if by_lines else kernel.shape, []
    for tap in np.ndindex(taps):
        if is_traced(weight := kernel[tap]) or np.any(weight):
            part = x[tuple(slice(n - 1 - k, size - k) for k, n, size in zip(tap, taps, x.shape))]
            span = range(kernel.shape[-1] - 1, x.shape[-1])
            terms.append(
                apply(convolve, part, weight.astype(x.dtype), span=span)
                if by_lines
                else weight * part
            )
    shape = tuple(size - n + 1 for size, n in zip(x.shape, kernel.shape))
    total: ArrayLike = sum(terms[1:], terms[0]) if terms else fnp.zeros(shape, x.dtype)
    return fnp.moveaxis(total, -1, longest)
