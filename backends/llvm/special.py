"""Emits calls to the C functions behind SciPy's special ufuncs."""

from __future__ import annotations

from functools import partial

from fnad.backends.llvm.builder import IRValue
from fnad.backends.llvm.elementary.arithmetic import in_double
from fnad.backends.llvm.elementary.library import on_each_lane
from fnad.backends.llvm.runtime.ufuncs import scalar_address


def call_special(primitive_name: str, *operands: IRValue) -> IRValue:
    """Apply SciPy's function to each lane."""
    address = scalar_address(primitive_name)
    assert address

    def call(*doubles: IRValue) -> IRValue:
        function = doubles[0].function
        return function.call("double", address, *doubles, function.constant("i32", 0))

    return on_each_lane(primitive_name, partial(in_double, call), *operands)
