import numpy as np
from hypothesis import strategies as st

from tests.primitives.elementwise import SIGNED, elementwise_case
from tests.primitives.table import (
    INEXACT,
    INTEGER,
    NUMERIC,
    REAL,
    Example,
    array,
    broadcastable,
    case,
    shapes,
)

for name in ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]:
    elementwise_case(name, [*INTEGER, *INEXACT], SIGNED, SIGNED)
for name in ["bitwise_and", "bitwise_or", "bitwise_xor"]:
    elementwise_case(name, [*INTEGER, "bool"], (-99, 99), (-99, 99))
for name in ["left_shift", "right_shift"]:
    elementwise_case(name, INTEGER, (-99, 99), (0, 70))
elementwise_case("invert", [*INTEGER, "bool"], (-99, 99))


def classifier(name, dtypes):
    @case(name)
    def _(draw):
        specials = np.array([np.nan, np.inf, -np.inf, -0.0, 0.0, 1.5, -2.0])
        x = specials[array(draw, draw(shapes), "int64", 0, len(specials))]
        x = np.asarray(x, draw(st.sampled_from(dtypes)))
        return Example([x], getattr(np, name), smooth=False)


for name in ["isnan", "isinf", "isfinite", "signbit"]:
    classifier(name, REAL)


@case("where")
def _(draw):
    shape = draw(shapes)
    dtypes = ["bool", NUMERIC, NUMERIC]
    return Example([array(draw, broadcastable(draw, shape), d) for d in dtypes], np.where)


@case("convert")
def _(draw):
    x = array(draw, draw(shapes), NUMERIC, 0, 9)
    dtype = np.dtype(draw(st.sampled_from(["complex128", *NUMERIC, "bool"])))
    reference = lambda x: (x if dtype.kind in "bc" else x.real).astype(dtype)
    return Example([x], reference, {"dtype": dtype})


@case("bitcast")
def _(draw):
    source, target = draw(st.sampled_from([("f8", "i8"), ("f4", "u4"), ("i8", "u8"), ("i1", "u1")]))
    x = array(draw, draw(shapes), source)
    return Example([x], lambda x: x.view(target), {"dtype": np.dtype(target)})


@case("require")
def _(draw):
    x = array(draw, draw(shapes), NUMERIC)
    holds = np.ones(broadcastable(draw, x.shape), bool)
    return Example([x, holds], lambda x, _: x, {"error": "ShapeError", "message": "not {}"})
