"""The primitives that hold programs."""

import numpy as np
from hypothesis import strategies as st

from fnad.core.types import type_of
from fnad.primitives.control import Loop
from fnad.primitives.elementary import sin
from fnad.primitives.regions import slice_along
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


def over_rows(draw):
    w, init = arrays(draw, 2)
    length, reverse = draw(st.integers(0, 3)), draw(st.booleans())
    xs = array(draw, (length, *w.shape), w.dtype)

    def reference(_, w, carry, xs):
        ys = np.empty_like(xs)
        for i in range(length)[:: -1 if reverse else 1]:
            carry, ys[i] = numpy_mix(carry + xs[i], w)
        return np.int64(length), carry, ys

    count = np.asarray(length)
    body = program(lambda _, w, carry, x: [np.True_, *mix(carry + x, w)], count, w, init, w)
    it = Loop(body, 1, 1, length=length, reverse=reverse)
    return Example([count, w, init, xs], reference, vars(it))


def leaving_early(draw):
    """It also joins pieces that get longer."""
    count, (w, x) = array(draw, (), "int64", -1, 4), [array(draw, (4,)) for _ in range(2)]
    args = [count, w, x, np.asarray(draw(st.sampled_from([0.5, 1.7, 2.01, 9.0])))]

    def reference(count, w, x, left):
        ys, pieces = [], [x[:0]]
        for i in range(count):
            x, left, ys, pieces = np.sin(x) * w, left - 1, [*ys, x], [*pieces, x[:i]]
            if not left > 1:
                break
        return np.int64(len(ys)), x, left, np.reshape(ys, (-1, 4)), np.concatenate(pieces)

    def step(i, w, x, left):
        return [left - 1 > 1, sin(x) * w, left - 1, x, slice_along(x, 0, slice(i))]

    return Example(args, reference, vars(Loop(program(step, *args), 1, 2, n_joined=1)))


@case("loop")
def _(draw):
    return draw(st.sampled_from([over_rows, leaving_early]))(draw)


@case("cond")
def _(draw):
    index, args = array(draw, (), "int64", 0, 2), arrays(draw, 2)
    branches = program(mix, *args), program(lambda x, y: [y, x * y], *args)
    reference = lambda index, x, y: [y, x * y] if index else numpy_mix(x, y)
    return Example([index, *args], reference, {"branches": branches})
