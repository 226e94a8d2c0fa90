"""The `affine` rules of the integer operations that are not plain sums."""

from __future__ import annotations

from fnad.core.affine import Affine, within

FALSE, TRUE = Affine(0), Affine(1)


def product(a: Affine, b: Affine) -> Affine:
    if not (a.terms and b.terms):
        return a * b.offset if a.terms else b * a.offset
    corners = [x * y for x in (a.low, a.high) for y in (b.low, b.high)]
    return within(min(corners), max(corners))


def quotient(a: Affine, b: Affine) -> Affine | None:
    """Rounded down."""
    if (divisor := b.constant or 0) <= 0:
        return None
    if any(scale % divisor for scale in a.terms.values()):
        return within(a.low // divisor, a.high // divisor)
    return Affine(a.offset // divisor, {u: scale // divisor for u, scale in a.terms.items()})


def remainder(a: Affine, b: Affine) -> Affine | None:
    if b.low <= 0:
        return None
    return a if a.low >= 0 and (a - b).high < 0 else within(0, b.high - 1)


def maximum(a: Affine, b: Affine) -> Affine:
    gap = a - b
    if gap.low >= 0 or gap.high <= 0:
        return a if gap.low >= 0 else b
    return within(max(a.low, b.low), max(a.high, b.high))


def minimum(a: Affine, b: Affine) -> Affine:
    gap = a - b
    if gap.low >= 0 or gap.high <= 0:
        return a if gap.high <= 0 else b
    return within(min(a.low, b.low), min(a.high, b.high))


def less(a: Affine, b: Affine) -> Affine | None:
    gap = a - b
    return TRUE if gap.high < 0 else FALSE if gap.low >= 0 else None


def equal(a: Affine, b: Affine) -> Affine | None:
    gap = a - b
    return TRUE if gap.constant == 0 else FALSE if gap.low > 0 or gap.high < 0 else None


def not_equal(a: Affine, b: Affine) -> Affine | None:
    return (same := equal(a, b)) and TRUE - same


def both(a: Affine, b: Affine) -> Affine | None:
    """The bitwise and. With an operand that is not negative, the result is no larger than that."""
    if all(x.low >= 0 and x.high <= 1 for x in (a, b)):
        return product(a, b)
    highs = [x.high for x in (a, b) if x.low >= 0]
    return within(0, min(highs)) if highs else None


def choice(condition: Affine, a: Affine, b: Affine) -> Affine:
    if condition.constant is not None:
        return a if condition.constant else b
    return within(min(a.low, b.low), max(a.high, b.high))
