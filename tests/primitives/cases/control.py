"""The primitives that hold programs."""

import numpy as np
from hypothesis import strategies as st

from fnad.core.types import type_of
from fnad.primitives.elementary import sin
from fnad.transforms.control.programs import build
from tests.primitives.table import REAL, Example, array, case, shapes


def arrays(draw, count):
    shape, dtype = draw(shapes), draw(st.sampled_from(REAL))
    return [array(draw, shape, dtype) for _ in range(count)]


def program(function, *args):
    return build(function, map(type_of, args))


def mix(x, y):
    return [sin(x) * y, x + x]


def numpy_mix(x, y):
    return [np.sin(x) * y, x + x]


@case("call")
@case("checkpoint")
def _(draw):
    args = arrays(draw, 2)
    return Example(args, numpy_mix, {"program": program(mix, *args)})


@case("barrier")
def _(draw):
    return Example([*arrays(draw, 2), array(draw, (2,), "int64")], lambda *xs: xs)


@case("scan")
def _(draw):
    w, init = arrays(draw, 2)
    length, reverse = draw(st.integers(0, 3)), draw(st.booleans())
    xs = array(draw, (length, *w.shape), w.dtype)

    def reference(w, carry, xs):
        ys = np.empty_like(xs)
        for i in range(length)[:: -1 if reverse else 1]:
            carry, ys[i] = numpy_mix(carry + xs[i], w)
        return carry, ys

    body = program(lambda w, carry, x: mix(carry + x, w), w, init, w)
    params = {"body": body, "length": length, "reverse": reverse, "n_consts": 1, "n_carries": 1}
    return Example([w, init, xs], reference, params)


@case("cond")
def _(draw):
    index, args = array(draw, (), "int64", 0, 2), arrays(draw, 2)
    branches = program(mix, *args), program(lambda x, y: [y, x * y], *args)
    reference = lambda index, x, y: [y, x * y] if index else numpy_mix(x, y)
    return Example([index, *args], reference, {"branches": branches})


@case("while")
def _(draw):
    args = [*arrays(draw, 2), np.asarray(draw(st.sampled_from([0.5, 1.7, 2.01])))]

    def reference(w, x, left):
        while left > 1:
            x, left = np.sin(x) * w, left - 1
        return x, left

    cond = program(lambda w, x, left: [left > 1], *args)
    body = program(lambda w, x, left: [sin(x) * w, left - 1], *args)
    return Example(args, reference, {"cond": cond, "body": body, "n_consts": 1})
