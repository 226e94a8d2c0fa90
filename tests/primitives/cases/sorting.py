import numpy as np
from hypothesis import strategies as st

from tests.primitives.table import NUMERIC, Example, array, axis_of, case, filled_shapes, shapes


@case("sort")
def _(draw):
    x = array(draw, draw(shapes.filter(len)), NUMERIC)
    axis = axis_of(draw, x.shape)
    return Example([x], lambda x: np.sort(x, axis), {"axis": axis})


@case("argsort")
def _(draw):
    x = array(draw, draw(shapes.filter(len)), NUMERIC)
    params = {"axis": axis_of(draw, x.shape), "stable": draw(st.booleans())}
    return Example([x], lambda x: np.argsort(x, **params), params)


def partitioning(name):
    @case(name)
    def _(draw):
        x = array(draw, draw(filled_shapes), NUMERIC)
        axis = axis_of(draw, x.shape)
        places = st.integers(-x.shape[axis], x.shape[axis] - 1)
        params = {"axis": axis, "kth": tuple(draw(st.lists(places, min_size=1, max_size=2)))}
        return Example([x], lambda x: getattr(np, name)(x, **params), params)


partitioning("partition")
partitioning("argpartition")
