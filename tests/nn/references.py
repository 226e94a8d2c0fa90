"""Convolution from its definition, in plain NumPy."""

import numpy as np


def patches(x, size, stride, dilation, margins, fill=0):
    """`x[..., height, width]` as `[..., rows, columns, i, j]`."""
    x = np.pad(x, [(0, 0)] * (x.ndim - 2) + list(margins), constant_values=fill)
    spans = [(k - 1) * d + 1 for k, d in zip(size, dilation)]
    windows = np.lib.stride_tricks.sliding_window_view(x, spans, (-2, -1))
    return windows[..., :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]


def convolved(x, kernel, windows):
    """The `convolution` primitive's output, for an input and a kernel with a group axis."""
    _, size, stride, dilation, before, after = zip(*windows)
    seen = patches(x, size, stride, dilation, zip(before, after))
    return np.einsum("ngchwij,gocij->ngohw", seen, kernel)


def convolution(a, b, *, wanted, windows):
    """The transposes come from the matrix of the convolution, found by trying each unit array."""
    if wanted == "output":
        return convolved(a, b, windows)
    lengths, sizes = list(zip(*windows))[:2]
    if wanted == "input":
        shape, of_unit = (*b.shape[:2], a.shape[2], *lengths), lambda e: convolved(e, a, windows)
    else:
        shape, of_unit = (*b.shape[1:3], a.shape[2], *sizes), lambda e: convolved(a, e, windows)
    out = np.zeros(shape, a.dtype)
    for place in np.ndindex(shape):
        unit = np.zeros(shape, a.dtype)
        unit[place] = 1
        out[place] = np.sum(of_unit(unit) * b)
    return out
