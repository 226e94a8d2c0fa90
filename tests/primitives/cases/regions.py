"""Places and lengths that are operands."""

import numpy as np
from hypothesis import strategies as st

from fnad.core.lengths import RUN_TIME
from tests.primitives.table import NUMERIC, Example, array, broadcastable, case, filled_shapes


def region(draw, shape):
    """An index as NumPy writes it, and the operands and parameters for the same."""
    index = [draw(st.slices(n) | st.integers(0, n - 1)) for n in shape]
    picks = [range(n)[item] for n, item in zip(shape, index)]
    spans = [(pick, draw(st.booleans())) for pick in picks if isinstance(pick, range)]
    operands = [getattr(pick, "start", pick) for pick in picks]
    operands += [len(span) for span, at_run_time in spans if at_run_time]
    params = {
        "steps": tuple(getattr(pick, "step", None) for pick in picks),
        "shape": tuple(RUN_TIME if at_run_time else len(span) for span, at_run_time in spans),
    }
    return tuple(index), list(map(np.asarray, operands)), params


@case("dynamic_index")
def _(draw):
    x = array(draw, draw(filled_shapes), NUMERIC)
    index, operands, params = region(draw, x.shape)
    return Example([x, *operands], lambda x, *_: x[index], params)


@case("dynamic_update")
def _(draw):
    x = array(draw, draw(filled_shapes), NUMERIC)
    index, operands, params = region(draw, x.shape)
    part = array(draw, broadcastable(draw, x[index].shape), x.dtype)
    mode = draw(st.sampled_from(["set", "add"]))

    def reference(x, part, *_):
        x = np.array(x)
        x[index] = part if mode == "set" else x[index] + part
        return x

    return Example([x, part, *operands], reference, params | {"mode": mode})


@case("position")
def _(draw):
    index = array(draw, draw(filled_shapes), "int64", -5, 5)
    return Example([index, np.asarray(5)], lambda index, size: np.arange(size)[index], {"axis": 0})


@case("axis_length")
def _(draw):
    x = array(draw, draw(filled_shapes), NUMERIC)
    return Example([x], lambda x: np.int64(x.shape[-1]), {"axis": x.ndim - 1})


@case("iota")
def _(draw):
    return Example([array(draw, (), "int64", 0, 5)], np.arange, {"shape": (RUN_TIME,)})
