"""Random programs of views and writes, which on a GPU must not lean on NumPy's read-only flags."""

import numpy as np
from hypothesis import Phase, given, settings

import fnad
from tests.devices.checks import like, on_gpu
from tests.numpy.test_mutation import functions, unless_layout_matters
from tests.oracles import assert_same


@settings(max_examples=4 * settings().max_examples, phases=[Phase.generate])
@given(case=functions())
def test_views_and_writes(cupy, case):
    function, x = case
    x = np.array(x, order="C")
    moved, with_index = on_gpu(x), lambda x: function(x, 0)
    with unless_layout_matters():
        values, pullback = fnad.vjp(with_index, x)
        there, pullback_there = fnad.vjp(with_index, moved)
        known = fnad.vjp(lambda _: with_index(fnad.numpy.array(moved)), 0.0)[0]
        assert_same(fnad.device_get([there, known]), [values, values])
        assert_same(fnad.device_get(pullback_there(like(values))), pullback(like(values)))
