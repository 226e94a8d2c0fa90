"""Takes cotangents, which may be None or `Masked`, in and out of programs, which take arrays."""

from __future__ import annotations

import enum
from collections.abc import Iterable, Sequence

from fnad.core.primitive import Cotangent, Masked
from fnad.core.types import BOOL, ArrayType, Shaped, Value
from fnad.primitives.shapes import broadcasted, full_like, or_zeros
from fnad.transforms.autodiff.masking import unmasked


class CotangentKind(enum.IntEnum):
    """The form of a cotangent. Its value is the number of arrays that hold it."""

    ZERO = 0
    DENSE = 1
    MASKED = 2


ZERO, DENSE, MASKED = CotangentKind
Kinds = tuple[CotangentKind, ...]


def kinds_of(cotangents: Iterable[Cotangent]) -> Kinds:
    """The kind of each."""
    return tuple(ZERO if g is None else MASKED if type(g) is Masked else DENSE for g in cotangents)


def common_kind(*kinds: CotangentKind) -> CotangentKind:
    """The kind that can hold a cotangent of any of these kinds, and loses no structural zero."""
    return kinds[0] if len(set(kinds)) == 1 else MASKED


def packed_types(kinds: Sequence[CotangentKind], types: Iterable[ArrayType]) -> list[ArrayType]:
    """The types of what `pack` gives."""
    return [part for kind, t in zip(kinds, types) for part in (t, ArrayType(t.shape, BOOL))[:kind]]


def pack(
    cotangents: Iterable[Cotangent], kinds: Sequence[CotangentKind], models: Iterable[Shaped]
) -> list[Value]:
    """The arrays of cotangents, once they are converted to `kinds`. A zero is like its model."""
    arrays = []
    for g, kind, model in zip(cotangents, kinds, models):
        if kind is ZERO:
            continue
        arrays.append(value := or_zeros(unmasked(g), model))
        if kind is MASKED and type(g) is Masked:
            arrays.append(broadcasted(g.mask, value.shape))
        elif kind is MASKED:
            arrays.append(full_like(ArrayType(value.shape, BOOL), g is not None))
    return arrays


def unpack(arrays: Iterable[Value], kinds: Sequence[CotangentKind]) -> list[Cotangent]:
    """The cotangents that were packed."""
    remaining = iter(arrays)

    def cotangent(kind: CotangentKind) -> Cotangent:
        if kind is MASKED:
            return Masked(next(remaining), next(remaining))
        return next(remaining) if kind is DENSE else None

    return list(map(cotangent, kinds))
