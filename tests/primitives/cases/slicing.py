import numpy as np
from hypothesis import strategies as st

from tests.primitives.table import NUMERIC, Example, array, broadcastable, case, shapes


def basic_index(draw, shape):
    """An index as NumPy writes it, and the same as a key."""
    index, key = [], []
    for n in shape:
        item = draw(st.slices(n) | st.integers(0, n - 1) if n else st.slices(n))
        new = [None] * draw(st.integers(0, 1))
        index += [item, *new]
        key += [range(n)[item], *new]
    return tuple(index), tuple(key)


@case("index")
def _(draw):
    x = array(draw, draw(shapes), NUMERIC)
    index, key = basic_index(draw, x.shape)
    return Example([x], lambda x: x[index], {"key": key})


@case("update")
def _(draw):
    x = array(draw, draw(shapes), NUMERIC)
    index, key = basic_index(draw, x.shape)
    part = array(draw, broadcastable(draw, x[index].shape), x.dtype)
    mode = draw(st.sampled_from(["set", "add"]))

    def reference(x, part):
        x = np.array(x)
        x[index] = part if mode == "set" else x[index] + part
        return x

    return Example([x, part], reference, {"key": key, "mode": mode})
