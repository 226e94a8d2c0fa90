import numpy as np
from hypothesis import strategies as st

from tests.primitives.table import (
    NUMERIC,
    Example,
    array,
    axis_of,
    broadcastable,
    case,
    filled_shapes,
    shapes,
)


@case("reshape")
def _(draw):
    x = array(draw, draw(shapes), NUMERIC)
    shape = draw(st.sampled_from([(x.size,), (1, *x.shape), x.shape[::-1]]))
    return Example([x], lambda x: x.reshape(shape), {"shape": shape})


@case("transpose")
def _(draw):
    x = array(draw, draw(shapes), NUMERIC)
    axes = tuple(draw(st.permutations(range(x.ndim))))
    return Example([x], lambda x: x.transpose(axes), {"axes": axes})


@case("broadcast")
def _(draw):
    shape = draw(shapes)
    x = array(draw, broadcastable(draw, shape), NUMERIC)
    return Example([x], lambda x: np.broadcast_to(x, shape), {"shape": shape})


@case("copy")
def _(draw):
    return Example([array(draw, draw(shapes), NUMERIC)], np.copy)


@case("tagged")
def _(draw):
    return Example([array(draw, draw(shapes), NUMERIC)], np.copy, {"tag": "hidden"})


@case("stop_gradient")
def _(draw):
    return Example([array(draw, draw(shapes), NUMERIC)], np.copy, smooth=False)


@case("concatenate")
def _(draw):
    shape, dtype = draw(filled_shapes), draw(st.sampled_from(NUMERIC))
    axis = axis_of(draw, shape)
    lengths = draw(st.lists(st.sampled_from([2, 1, 0]), min_size=1, max_size=3))
    parts = [array(draw, (*shape[:axis], n, *shape[axis + 1 :]), dtype) for n in lengths]
    return Example(parts, lambda *parts: np.concatenate(parts, axis), {"axis": axis})
