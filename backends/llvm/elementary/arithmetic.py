"""The floating-point steps that the elementary functions are made of.

Where a step has two forms, for different numbers of lanes, they agree to the last bit.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fnad.backends.llvm.builder import IRValue
from fnad.backends.llvm.runtime.engine import host


@dataclass(frozen=True)
class Format:
    """The layout of a binary floating-point type."""

    bits: int
    fraction_bits: int
    bias: int

    @property
    def rounder(self) -> float:
        """Adding this rounds a small number to an integer, left in the sum's lowest bits."""
        return 1.5 * 2.0**self.fraction_bits

    @property
    def one(self) -> int:
        """The bits of 1.0."""
        return self.bias << self.fraction_bits


FORMATS = {"float": Format(32, 23, 127), "double": Format(64, 52, 1023)}


def to_bits(x: IRValue) -> IRValue:
    return x.convert("bitcast", f"i{FORMATS[x.element].bits}")


def from_bits(bits: IRValue) -> IRValue:
    return bits.convert("bitcast", "float" if bits.element == "i32" else "double")


def magnitude(x: IRValue) -> IRValue:
    return x.intrinsic("fabs")


def with_sign(x: IRValue, sign: IRValue) -> IRValue:
    return x.intrinsic("copysign", sign)


def at_most(x: IRValue, limit: float) -> IRValue:
    """The lesser of the two. NaN stays NaN."""
    return (x > limit).select(limit, x)


def at_least(x: IRValue, limit: float) -> IRValue:
    """The greater of the two. NaN stays NaN."""
    return (x < limit).select(limit, x)


def multiply_add(a: IRValue, b: IRValue | float, c: IRValue | float) -> IRValue:
    """a * b + c, rounded once if the processor can."""
    return a.intrinsic("fma", b, c) if host().has_fma else a * b + c


def polynomial(x: IRValue, coefficients: Sequence[float]) -> IRValue:
    """Evaluate by Horner's scheme if short, or else by Estrin's, whose steps can overlap."""
    terms = [x.like(coefficient) for coefficient in coefficients]
    while len(coefficients) > 4 and len(terms) > 3:
        pairs = [multiply_add(x, high, low) for low, high in zip(terms[::2], terms[1::2])]
        terms, x = pairs + terms[2 * len(pairs) :], x * x
    total = terms.pop()
    for term in reversed(terms):
        total = multiply_add(x, total, term)
    return total


def odd_series(x: IRValue, square: IRValue, coefficients: Sequence[float]) -> IRValue:
    """x + x^3 P(x^2)."""
    return multiply_add(x * square, polynomial(square, coefficients), x)


def exact_sum(larger: IRValue, smaller: IRValue) -> tuple[IRValue, IRValue]:
    """A rounded sum, and what the rounding lost."""
    total = larger + smaller
    return total, (larger - total) + smaller


def exact_product(a: IRValue, b: IRValue) -> tuple[IRValue, IRValue]:
    """A rounded product, and what the rounding lost."""
    product = a * b
    if host().has_fma:
        return product, multiply_add(a, b, -product)
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    return product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low


def _halves(x: IRValue) -> tuple[IRValue, IRValue]:
    """Veltkamp's split into two numbers of half the precision."""
    spread = x * (2.0 ** (FORMATS[x.element].fraction_bits // 2 + 1) + 1)
    high = spread - (spread - x)
    return high, x - high


def times_power_of_two(x: IRValue, exponent: IRValue) -> IRValue:
    """x * 2^exponent for x near 1, rounded once. The exponent is whole, within twice the bias."""
    if fills_avx512_registers(x):
        return avx512("scalef", [x, exponent])
    form = FORMATS[x.element]
    biased = to_bits(exponent + (form.rounder + 2 * form.bias))
    half = biased.binary("lshr", 1)
    scaled = x * from_bits(half << form.fraction_bits)
    return scaled * from_bits((biased - half) << form.fraction_bits)


def fills_avx512_registers(x: IRValue) -> bool:
    return host().vector_bytes == 64 and x.lanes * FORMATS[x.element].bits >= 512


def avx512(name: str, operands: Sequence[IRValue], *immediates: int) -> IRValue:
    """Apply an AVX-512 instruction to each register of the operands."""
    x, function = operands[0], operands[0].function
    if x.lanes * FORMATS[x.element].bits > 512:
        lanes = range(x.lanes)
        low, high = (
            avx512(name, [operand.shuffle(half) for operand in operands], *immediates)
            for half in (lanes[: x.lanes // 2], lanes[x.lanes // 2 :])
        )
        return low.shuffle(lanes, high)
    every_lane, usual_rounding = function.constant(f"i{x.lanes}", -1), function.constant("i32", 4)
    return function.call_external(
        x.type,
        f"llvm.x86.avx512.mask.{name}.{'ps' if x.element == 'float' else 'pd'}.512",
        *operands,
        *(function.constant("i32", immediate) for immediate in immediates),
        x,
        every_lane,
        usual_rounding,
    )


def in_double(compute: Callable[..., IRValue], *operands: IRValue) -> IRValue:
    """Apply `compute` in double precision, and round to the operands' own."""
    if operands[0].element == "double":
        return compute(*operands)
    return compute(*(x.convert("fpext", "double") for x in operands)).convert("fptrunc", "float")
