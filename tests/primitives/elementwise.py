"""Builds the table's case for an elementwise primitive."""

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

from tests.primitives.table import Example, array, case

SIGNED = (-2.0, 2.0)
POSITIVE = (0.5, 3.0)


def _operand(draw, shape, dtype, bounds):
    if isinstance(bounds, range):
        return array(draw, shape, "long", bounds.start, bounds.stop)
    return array(draw, shape, dtype, *bounds)


def elementwise_case(name, dtypes, *ranges, reference=None):
    """Operands that broadcast together, each in its own range. The default reference is NumPy's.

    An operand whose range has the type `range` is an integer, and so is not differentiated.
    """

    @case(name)
    def build(draw):
        shapes = mutually_broadcastable_shapes(num_shapes=len(ranges), max_dims=2, min_side=0)
        dtype = draw(st.sampled_from(dtypes))
        args = [_operand(draw, s, dtype, r) for s, r in zip(draw(shapes).input_shapes, ranges)]
        return Example(args, reference or getattr(np, name))
