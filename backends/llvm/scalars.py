"""Elementwise operations in LLVM IR, with NumPy's results where C leaves them undefined."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from fnad.backends.llvm import elementary
from fnad.backends.llvm.builder import IRFunction, IRValue, vector
from fnad.backends.llvm.runtime.engine import host
from fnad.backends.llvm.runtime.ufuncs import elementwise_loop
from fnad.core.types import DType, is_float, real_dtype

Operation = Callable[..., IRValue]


def stored_type(dtype: DType) -> str:
    """The type of an element in memory. What we do no arithmetic on is moved as plain bits."""
    return {"f": "float", "d": "double"}.get(dtype.char, f"i{8 * dtype.itemsize}")


def register_type(dtype: DType) -> str:
    return "i1" if dtype.kind == "b" else stored_type(dtype)


def literal(function: IRFunction, value: np.generic, lanes: int = 1) -> IRValue:
    bits = int.from_bytes(value.tobytes(), "little")
    number = value.item() if value.dtype.char in "fd" else bits
    return function.constant(vector(register_type(value.dtype), lanes), number)


def _is_nan(x: IRValue) -> IRValue:
    return x.compare("uno", x)


def _magnitude(x: IRValue) -> IRValue:
    return x.intrinsic("fabs")


def _sign_bit(x: IRValue) -> IRValue:
    return x.convert("bitcast", "i32" if x.element == "float" else "i64") < 0


def _zero_with_sign_of(x: IRValue) -> IRValue:
    return x.like(0).intrinsic("copysign", x)


def _float_divmod(x: IRValue, y: IRValue) -> tuple[IRValue, IRValue]:
    """The floor of the quotient and the remainder, which has the sign of `y`."""
    rest = elementary.call("fmod", x, y, inline=False)
    whole = (x - rest) / y
    overshot = rest.differs(0) & ((y < 0) ^ (rest < 0))
    whole = overshot.select(whole - 1, whole)
    rest = rest.differs(0).select(overshot.select(rest + y, rest), _zero_with_sign_of(y))
    floor = whole.intrinsic("floor")
    floor = (whole - floor > 0.5).select(floor + 1, floor)
    floor = whole.differs(0).select(floor, _zero_with_sign_of(x / y))
    return y.equals(0).select(x / y, floor), rest


def _signed_divmod(x: IRValue, y: IRValue) -> tuple[IRValue, IRValue, IRValue]:
    """The floored quotient, its remainder and C's remainder. Division by 0 or -1 must not trap."""
    is_zero, is_minus_one = y.equals(0), y.equals(-1)
    divisor = (is_zero | is_minus_one).select(1, y)
    whole, rest = x / divisor, x % divisor
    overshot = rest.differs(0) & ((rest ^ divisor) < 0)
    whole = is_zero.select(0, is_minus_one.select(-x, overshot.select(whole - 1, whole)))
    return whole, overshot.select(rest + divisor, rest), rest


def _unsigned_division(opcode: str) -> Operation:
    return lambda x, y: y.equals(0).select(0, x.binary(opcode, y.equals(0).select(1, y)))


def _shift(opcode: str) -> Operation:
    def shift(x: IRValue, count: IRValue) -> IRValue:
        width = int(x.element[1:])
        beyond = x >> (width - 1) if opcode == "ashr" else 0
        return count.compare("ult", width).select(x.binary(opcode, count), beyond)

    return shift


def _integer_power(x: IRValue, exponent: IRValue) -> IRValue:
    """By squaring, which wraps around as NumPy does. The exponent is taken as unsigned."""
    function = x.function
    result, square, rest = (function.variable(each) for each in (x.like(1), x, exponent))
    with function.repeat() as stop_if:
        result.set(result.get() * (rest.get() & 1).differs(0).select(square.get(), 1))
        rest.set(rest.get().binary("lshr", 1))
        stop_if(~rest.get().differs(0).any())
        square.set(square.get() * square.get())
    return result.get()


def _set_bits(x: IRValue) -> IRValue:
    count = x.intrinsic("ctpop")
    return count if x.element == "i8" else count.convert("trunc", "i8")


def _complex_sum(z: IRValue, w: IRValue) -> IRValue:
    (a, b), (c, d) = _parts(z), _parts(w)
    return _complex(a + c, b + d)


def _complex_product(z: IRValue, w: IRValue) -> IRValue:
    (a, b), (c, d) = _parts(z), _parts(w)
    return _complex(a * c - b * d, a * d + b * c)


def _by_name(method: str, *names: str) -> dict[str, Operation]:
    """From pairs of an operation's name and LLVM's, the operations that call `IRValue.<method>`."""

    def operation(theirs: str) -> Operation:
        return lambda x, *rest: getattr(x, method)(theirs, *rest)

    return {ours: operation(theirs) for ours, theirs in (name.split(":") for name in names)}


def _orderings(prefix: str) -> dict[str, Operation]:
    pairs = ("less:{}lt", "less_equal:{}le", "greater:{}gt", "greater_equal:{}ge")
    return _by_name("compare", *[pair.format(prefix) for pair in pairs])


def _same(x: IRValue) -> IRValue:
    return x


_EQUALITY: dict[str, Operation] = {"equal": IRValue.equals, "not_equal": IRValue.differs}
_RING: dict[str, Operation] = {
    **_EQUALITY,
    "add": IRValue.__add__,
    "subtract": IRValue.__sub__,
    "multiply": IRValue.__mul__,
    "negative": IRValue.__neg__,
    "square": lambda x: x * x,
    "conjugate": _same,
}
_EXACT: dict[str, Operation] = {
    **_by_name("binary", "bitwise_and:and", "bitwise_or:or", "bitwise_xor:xor"),
    **dict.fromkeys(["floor", "ceil", "trunc"], _same),
    **dict.fromkeys(["isnan", "isinf"], lambda x: x.differs(x)),
    "isfinite": lambda x: x.equals(x),
    "invert": IRValue.__invert__,
}

_FLOAT: dict[str, Operation] = {
    **_RING,
    **_orderings("o"),
    **_by_name("intrinsic", "absolute:fabs", "sqrt:sqrt", "copysign:copysign", "rint:rint"),
    **_by_name("intrinsic", "floor:floor", "ceil:ceil", "trunc:trunc"),
    "divide": IRValue.__truediv__,
    "reciprocal": lambda x: 1 / x,
    "maximum": lambda x, y: _is_nan(x).select(x, (x > y).select(x, y)),
    "minimum": lambda x, y: _is_nan(x).select(x, (x < y).select(x, y)),
    "sign": lambda x: (x > 0).select(1, (x < 0).select(-1, _magnitude(x))),
    "isnan": _is_nan,
    "isinf": lambda x: _magnitude(x).equals(math.inf),
    "isfinite": lambda x: _magnitude(x) < math.inf,
    "signbit": _sign_bit,
    "floor_divide": lambda x, y: _float_divmod(x, y)[0],
    "remainder": lambda x, y: _float_divmod(x, y)[1],
}
_SIGNED: dict[str, Operation] = {
    **_RING,
    **_EXACT,
    **_orderings("s"),
    **_by_name("intrinsic", "maximum:smax", "minimum:smin"),
    "absolute": lambda x: (x < 0).select(-x, x),
    "sign": lambda x: x.intrinsic("smax", -1).intrinsic("smin", 1),
    "floor_divide": lambda x, y: _signed_divmod(x, y)[0],
    "remainder": lambda x, y: _signed_divmod(x, y)[1],
    "fmod": lambda x, y: _signed_divmod(x, y)[2],
    "left_shift": _shift("shl"),
    "right_shift": _shift("ashr"),
    "power": _integer_power,
    "bitwise_count": lambda x: _set_bits((x < 0).select(-x, x)),
}
_UNSIGNED: dict[str, Operation] = {
    **_RING,
    **_EXACT,
    **_orderings("u"),
    **_by_name("intrinsic", "maximum:umax", "minimum:umin"),
    "absolute": _same,
    "sign": lambda x: x.intrinsic("umin", 1),
    "floor_divide": _unsigned_division("udiv"),
    **dict.fromkeys(["remainder", "fmod"], _unsigned_division("urem")),
    "left_shift": _shift("shl"),
    "right_shift": _shift("lshr"),
    "power": _integer_power,
    "bitwise_count": _set_bits,
}
_BOOLEAN: dict[str, Operation] = {
    **_EQUALITY,
    **_EXACT,
    **_orderings("u"),
    **_by_name("binary", "add:or", "maximum:or", "multiply:and", "minimum:and"),
    "absolute": _same,
}

# `complex_parts` has reduced most complex arithmetic to real. These two also combine in stores.
_COMPLEX: dict[str, Operation] = {"add": _complex_sum, "multiply": _complex_product}

# By the kind of the operands' dtype.
_OPERATIONS = {"f": _FLOAT, "i": _SIGNED, "u": _UNSIGNED, "b": _BOOLEAN, "c": _COMPLEX}


def _own_operation(name: str, dtypes: Sequence[DType], inline: bool = True) -> Operation | None:
    first = dtypes[0]
    if any(dtype != first for dtype in dtypes):
        return None
    if first.kind == "f" and name in elementary.FUNCTIONS:
        return partial(elementary.call, name, inline=inline)
    return _OPERATIONS[first.kind].get(name)


def has_operation(name: str, dtypes: Sequence[DType]) -> bool:
    """Whether a kernel can do this, by code of its own or by the inner loop of a ufunc."""
    if not all(dtype.kind in "biu" or dtype.char in "fdFD" for dtype in dtypes):
        return False
    is_conversion = name in ("convert", "imag", "complex")
    return bool(is_conversion or _own_operation(name, dtypes) or elementwise_loop(name, *dtypes))


def apply(name: str, dtypes: Sequence[DType], *operands: IRValue, inline: bool = True) -> IRValue:
    """The operation `name` on operands of `dtypes`. Without `inline`, long ones become calls."""
    if name in ("imag", "complex"):
        return _parts(*operands)[1] if name == "imag" else _complex(*operands)
    if operation := _own_operation(name, dtypes, inline):
        return operation(*operands)
    return _call_ufunc(name, dtypes, operands)


def _call_ufunc(name: str, dtypes: Sequence[DType], operands: Sequence[IRValue]) -> IRValue:
    """The lanes go through the stack, as the arrays of one call to the ufunc's inner loop."""
    found = elementwise_loop(name, *dtypes)
    assert found
    (loop, wanted), function, lanes = found, operands[0].function, operands[0].lanes
    everything = [*dtypes, *loop.results]
    arrays = [function.allocate("i8", max(lanes * dtype.itemsize, 2)) for dtype in everything]
    for array, x in zip(arrays, operands):
        array.store(x.convert("zext", "i8") if x.element == "i1" else x)
    sizes = function.table([lanes, *(dtype.itemsize for dtype in everything)])
    arguments = function.array_of(arrays), sizes, sizes.offset("i64", 1)
    function.call("void", loop.address, *arguments, function.constant("ptr", loop.data))
    dtype = loop.results[wanted]
    result = arrays[len(dtypes) + wanted].load(vector(stored_type(dtype), lanes))
    return result.differs(0) if dtype.kind == "b" else result


def is_whole(exponent: np.floating) -> bool:
    """Whether `whole_power` can take this exponent."""
    number = float(exponent) if exponent.dtype.kind == "f" else math.nan
    return host().has_fma and number.is_integer() and 0 < abs(number) <= 64


def whole_power(x: IRValue, exponent: int) -> IRValue:
    """`x` to a small integer power, by squaring in twice the precision."""
    base = x if exponent > 0 else 1 / x
    base_error = x.like(0) if exponent > 0 else base * (-x).intrinsic("fma", base, 1)
    high, low = base, base_error
    for bit in f"{abs(exponent):b}"[1:]:
        for factor, error in [(high, low), (base, base_error)][: 1 + int(bit)]:
            product = high * factor
            rounding = high.intrinsic("fma", factor, -product)
            low = high.intrinsic("fma", error, low.intrinsic("fma", factor, rounding))
            high = product
    is_ordinary = (_magnitude(low) < math.inf) & high.differs(0)
    return is_ordinary.select(high + low, high)


def as_type(x: IRValue, type_: str) -> IRValue:
    return x.function.emit(type_, f"bitcast {x} to {type_}")


def _parts(z: IRValue) -> list[IRValue]:
    """The real and the imaginary part. A complex number is held as one integer of both's bits."""
    both = as_type(z, vector("float" if z.element == "i64" else "double", 2 * z.lanes))
    return [both.shuffle(range(i, both.lanes, 2)) if z.lanes > 1 else both.lane(i) for i in (0, 1)]


def _complex(real: IRValue, imaginary: IRValue) -> IRValue:
    lanes = real.lanes
    if lanes == 1:
        real, imaginary = real.splat(2), imaginary.splat(2)
    picks = [i // 2 + real.lanes * (i % 2) for i in range(2 * lanes)]
    whole = vector("i64" if real.element == "float" else "i128", lanes)
    return as_type(real.shuffle(picks, imaginary), whole)


def reinterpret(x: IRValue, source: DType, target: DType) -> IRValue:
    x = x.convert("zext", "i8") if source.kind == "b" else x
    return x.differs(0) if target.kind == "b" else x.convert("bitcast", stored_type(target))


def convert(x: IRValue, source: DType, target: DType) -> IRValue:
    """NumPy's `astype`."""
    if source.kind == "c":
        parts = _parts(x)
        if target.kind == "b":
            return parts[0].differs(0) | parts[1].differs(0)
        parts = [convert(part, real_dtype(source), real_dtype(target)) for part in parts]
        return _complex(*parts) if target.kind == "c" else parts[0]
    if target.kind == "c":
        real = convert(x, source, real_dtype(target))
        return _complex(real, real.like(0))
    if is_float(source) and source.itemsize == 2:
        x, source = _widen(x, source), np.dtype(np.float32)
    if is_float(target) and target.itemsize == 2:
        through = source if source.kind == target.kind == "f" else np.dtype(np.float32)
        return _narrow(convert(x, source, through), target)
    goal = register_type(target)
    if x.element == goal:
        return x
    if target.kind == "b":
        return x.differs(0)
    grows = target.itemsize > source.itemsize or source.kind == "b"
    if source.kind != "f":
        if target.kind == "f":
            return x.convert("sitofp" if source.kind == "i" else "uitofp", goal)
        extension = "sext" if source.kind == "i" else "zext"
        return x.convert(extension if grows else "trunc", goal)
    if target.kind == "f":
        return x.convert("fpext" if grows else "fptrunc", goal)
    # Out of range, this gives what the processor does, as NumPy's casts do.
    wide = np.dtype(np.int32 if np.can_cast(target, np.int32) else np.int64)
    whole = x.convert("fptosi", stored_type(wide)).opaque()
    if target == np.uint64:
        return (x >= 2.0**63).select(x.convert("fptoui", goal).opaque(), whole)
    return convert(whole, wide, target)


def _widen(bits: IRValue, source: DType) -> IRValue:
    if source.kind == "f":
        return bits.convert("bitcast", "half").convert("fpext", "float")
    return (bits.convert("zext", "i32") << 16).convert("bitcast", "float")


def _narrow(x: IRValue, target: DType) -> IRValue:
    if target.kind == "f":
        return x.convert("fptrunc", "half").convert("bitcast", "i16")
    bits = x.convert("bitcast", "i32")
    to_even = bits + (bits >> 16 & 1) + 0x7FFF
    return (_is_nan(x).select(bits | 0x400000, to_even) >> 16).convert("trunc", "i16")
