"""The markers give their first operand. `test_structural_zeros.py` tests what they do to masks."""

import numpy as np

from tests.primitives.table import INEXACT, Example, array, broadcastable, case, shapes


def first(x, *others):
    return np.broadcast_arrays(x, *others)[0]


def marker(name, *others):
    @case(name)
    def _(draw):
        shape = draw(shapes)
        rest = [array(draw, broadcastable(draw, shape), dtypes) for dtypes in others]
        return Example([array(draw, shape, INEXACT), *rest], first)


marker("end_derivative")
marker("without_nan")
marker("absorbed", INEXACT, INEXACT)
marker("derived", INEXACT)


@case("begin_derivative")
def _(draw):
    return Example([array(draw, draw(shapes), INEXACT)], first)
