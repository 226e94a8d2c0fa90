"""Functions that the C library computes, one lane at a time."""

from __future__ import annotations

import math
from functools import partial

from fnad.backends.llvm.builder import IRValue, suffix
from fnad.backends.llvm.elementary.arithmetic import in_double, magnitude
from fnad.backends.llvm.runtime.system import log_gamma


def lane_by_lane(name: str, *operands: IRValue, rarely: bool = False) -> IRValue:
    """Apply the C library's `name` to each lane, in a loop that stays out of line."""
    x, module = operands[0], operands[0].function.module
    if x.lanes == 1:
        return _call_scalar(name, *operands)
    loop = module.function(x.type, [operand.type for operand in operands])
    result = loop.variable(loop.constant(x.type, 0))
    with loop.loop(0, x.lanes) as lane:
        scalars = [vector.lane(lane) for vector in loop.parameters]
        result.slot.offset(x.element, lane).store(_call_scalar(name, *scalars))
    symbol = module.define(f"lanes.{name}.{suffix(x.type)}", loop, result.get())
    return x.function.call(x.type, symbol, *operands, attributes="cold" if rarely else "")


def _call_scalar(name: str, *operands: IRValue) -> IRValue:
    x, function = operands[0], operands[0].function
    if name == "nextafter" and x.element == "float":
        return function.call_external("float", "nextafterf", *operands)
    if name == "gammaln":
        return in_double(_gammaln, x)
    return in_double(partial(function.call_external, "double", name), *operands)


def _gammaln(x: IRValue) -> IRValue:
    return magnitude(x).equals(math.inf).select(x, log_gamma(x))  # SciPy's differs from C's at -inf
