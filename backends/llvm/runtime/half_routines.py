"""The float16 conversions that LLVM calls by name where x86 has no instruction for them.

They belong to the C compiler's support library, which a Python process need not have.
"""

from __future__ import annotations

from fnad.backends.llvm.builder import IRModule, IRValue

_LOST_BITS = 52 - 10
_SMALLEST_NORMAL, _ROUNDS_TO_INFINITY = 2.0**-14, 65520.0
_HAS_SUBNORMAL_SPACING = 2.0**28  # its neighbours are 2**-24 apart


def half_routines() -> IRModule:
    """A module that defines the routines."""
    module = IRModule()
    f = module.function("half", ["double"])
    module.define("__truncdfhf2", f, _narrow(f.parameters[0]), exported=True)
    f = module.function("half", ["float"])
    wide = f.parameters[0].convert("fpext", "double")
    module.define("__truncsfhf2", f, f.call("half", "__truncdfhf2", wide), exported=True)
    f = module.function("float", ["half"])
    module.define("__extendhfsf2", f, _widen(f.parameters[0]), exported=True)
    return module


def _narrow(x: IRValue) -> IRValue:
    bits = x.convert("bitcast", "i64")
    size_bits = bits & (1 << 63) - 1
    size = size_bits.convert("bitcast", "double")
    to_nearest_even = (size_bits >> _LOST_BITS & 1) + ((1 << _LOST_BITS - 1) - 1)
    normal = (size_bits + to_nearest_even >> _LOST_BITS) - (1023 - 15 << 10)
    subnormal = (size + _HAS_SUBNORMAL_SPACING).convert("bitcast", "i64") & 0x7FF
    result = (size < _SMALLEST_NORMAL).select(subnormal, normal)
    result = (size >= _ROUNDS_TO_INFINITY).select(0x7C00, result)
    result = x.differs(x).select(0x7E00, result) | bits >> 48 & 0x8000
    return result.convert("trunc", "i16").convert("bitcast", "half")


def _widen(x: IRValue) -> IRValue:
    bits = x.convert("bitcast", "i16").convert("zext", "i32")
    shifted = (bits & 0x7FFF) << 13
    finite = (shifted.convert("bitcast", "float") * 2.0 ** (127 - 15)).convert("bitcast", "i32")
    result = (bits & 0x7C00).equals(0x7C00).select(shifted | 0x7F800000, finite)
    return (result | (bits & 0x8000) << 16).convert("bitcast", "float")
