import numpy as np
from hypothesis import strategies as st

from tests.primitives.table import INEXACT, NUMERIC, Example, array, broadcastable, case, shapes


@case("convolve")
def _(draw):
    lead, dtype = draw(shapes)[1:], draw(st.sampled_from(NUMERIC))
    n, m = (draw(st.sampled_from([5, 2, 1, 30])) for _ in range(2))
    a, v = array(draw, (*lead, n), dtype), array(draw, (*broadcastable(draw, lead), m), dtype)
    span = range(draw(st.integers(0, min(n, m) - 1)), draw(st.integers(max(n, m), n + m - 1)))

    def reference(a, v):
        full = np.zeros((*lead, n + m - 1), dtype)
        for i, j in np.ndindex(n, m):
            full[..., i + j] += a[..., i] * v[..., j]
        return full[..., span]

    return Example([a, v], reference, {"span": span})


@case("sinc")
def _(draw):
    order = draw(st.integers(0, 5))

    def reference(x):
        """The derivative of the integral of cos(πtx) over t from 0 to 1."""
        nodes, weights = np.polynomial.legendre.leggauss(30)
        rates = np.pi * (nodes + 1) / 2
        terms = rates**order * np.cos(rates * x[..., None] + order * np.pi / 2)
        return (terms @ weights / 2).astype(x.dtype)

    return Example([array(draw, draw(shapes), INEXACT)], reference, {"order": order})
