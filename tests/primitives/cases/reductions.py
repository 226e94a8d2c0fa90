import numpy as np
from hypothesis import strategies as st

from tests.primitives.table import (
    NUMERIC,
    REAL,
    Example,
    array,
    axis_of,
    case,
    filled_shapes,
    shapes,
)

ORDERED = [*REAL, "int64", "int8", "uint32", "bool"]


def over_axes(name, ufunc, layouts, dtypes):
    @case(name)
    def _(draw):
        x = array(draw, draw(layouts), dtypes)
        axes = tuple(axis for axis in range(x.ndim) if not draw(st.booleans()))
        return Example([x], lambda x: ufunc.reduce(x, axes, x.dtype), {"axes": axes})


over_axes("sum", np.add, shapes, [*NUMERIC, "bool"])
over_axes("prod", np.multiply, shapes, [*NUMERIC, "bool"])
over_axes("max", np.maximum, filled_shapes, ORDERED)
over_axes("min", np.minimum, filled_shapes, ORDERED)


def along_axis(name, reference, layouts, dtypes):
    @case(name)
    def _(draw):
        x = array(draw, draw(layouts), dtypes)
        axis = axis_of(draw, x.shape)
        return Example([x], lambda x: reference(x, axis), {"axis": axis})


along_axis("argmax", np.argmax, filled_shapes, ORDERED)
along_axis("argmin", np.argmin, filled_shapes, ORDERED)
along_axis("cumsum", lambda x, axis: x.cumsum(axis, x.dtype), shapes.filter(len), NUMERIC)
along_axis("cumprod", lambda x, axis: x.cumprod(axis, x.dtype), shapes.filter(len), NUMERIC)
