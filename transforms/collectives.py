"""The operations that involve every rank of a job.

Their derivatives are those of the job as a whole: a cotangent goes back to each rank that
contributed. No program has the rank or the size in it, so a graph runs on any number of ranks.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fnad.backends.mpi import exchanges, groups
from fnad.backends.mpi.exchanges import Names
from fnad.core.errors import ArgumentError, DtypeError, InvalidProgramError
from fnad.core.primitive import MultiResultPrimitive, Rule, Unbatched
from fnad.core.types import ArrayType, DType, Value, is_inexact, widened
from fnad.primitives.logic import cast, where
from fnad.transforms.control.programs import Flags, batch_results

# One for each operand or result. None is zero.
Derivatives = Sequence["Value | None"]

STRATEGIES = tuple(groups.STRATEGIES)
_INT64 = np.dtype(np.int64)


def require_strategy(strategy: str) -> None:
    if strategy not in STRATEGIES:
        raise ArgumentError(f"strategy must be one of {STRATEGIES}, but is {strategy!r}.")


def _checked(types: Sequence[ArrayType], names: Names, kinds: str | None) -> list[ArrayType]:
    """The types of the results. One that does arithmetic takes only dtypes of these `kinds`."""
    if len(names) != len(types):
        raise InvalidProgramError("a collective needs a name for each operand")
    for dtype in (type_.dtype for type_ in types):
        if kinds and (dtype.kind not in kinds or dtype != wire_dtype(dtype)):
            raise DtypeError(f"This collective cannot combine {dtype}.")
    return list(types)


def _by_strategy(kinds: str | None) -> Rule:
    def infer(*types: ArrayType, names: Names, strategy: str) -> list[ArrayType]:
        require_strategy(strategy)
        return _checked(types, names, kinds)

    return infer


def _by_root(kinds: str | None) -> Rule:
    def infer(*types: ArrayType, names: Names, root: int) -> list[ArrayType]:
        return _checked(types, names, kinds)

    return infer


def wire_dtype(dtype: DType) -> DType:
    """The dtype in which MPI and NCCL combine values of `dtype`."""
    return widened(dtype) if is_inexact(dtype) else _INT64


def summed(primitive: MultiResultPrimitive, values: Sequence[Value], **params: Any) -> list[Value]:
    """Apply a collective that adds. Integers are sent as int64, and wrap when cast back."""
    results = primitive(*[cast(x, wire_dtype(x.dtype)) for x in values], **params)
    return [cast(result, x.dtype) for result, x in zip(results, values)]


def _on_those_present(
    primitive: MultiResultPrimitive, derivatives: Derivatives, names: Names, **params: Any
) -> list[Value | None]:
    """Apply a linear collective to the derivatives that are not zero."""
    flags = [x is not None for x in derivatives]
    if not any(flags):
        return list(derivatives)
    present, names = [x for x in derivatives if x is not None], (*itertools.compress(names, flags),)
    results = iter(summed(primitive, present, names=names, **params))
    return [next(results) if flag else None for flag in flags]


def _named_by_turn(*, names: Names, turn: int, **params: Any) -> dict[str, Any]:
    """Parameters whose names also say which call of the forward pass is being differentiated.

    Ranks compare names, so those at different calls raise rather than mix up their cotangents.
    """
    labels = [f"{name or 'an array'} (going back through call {turn + 1})" for name in names]
    return {"names": tuple(labels), **params}


def _collective(name: str, **rules: Any) -> MultiResultPrimitive:
    """An operation that treats each element of each operand alike."""

    def batch(batched: Flags, *args: Value, **params: Any) -> list[Value | Unbatched]:
        return batch_results(primitive(*args, **params), batched)

    rules.setdefault("has_effects", True)
    primitive: MultiResultPrimitive = MultiResultPrimitive(
        name, batch=batch, communicates=True, **rules
    )
    return primitive


def _linear(
    name: str, transpose: Callable[[], MultiResultPrimitive], **rules: Any
) -> MultiResultPrimitive:
    """A linear collective. `transpose()` is its transpose, which may be defined after it."""

    def vjp(gs: Derivatives, needs: Sequence[bool], *_: Any, **params: Any) -> Derivatives:
        wanted = [g if needed else None for g, needed in zip(gs, needs)]
        return _on_those_present(transpose(), wanted, **_named_by_turn(**params))

    def jvp(tangents: Derivatives, *_: Any, **params: Any) -> Derivatives:
        return _on_those_present(primitive, tangents, **params)

    primitive = _collective(name, vjp=vjp, jvp=jvp, **rules)
    return primitive


def _shares(
    derivatives: Derivatives, outs: Sequence[Value], args: Derivatives, **params: Any
) -> Derivatives:
    """This rank's part in each derivative of a maximum. Ranks that tie have equal parts."""
    chosen = [(x == out) | (x != x) for x, out in zip(args, outs)]
    ones = [d if d is None else cast(flags, d.dtype) for d, flags in zip(derivatives, chosen)]
    counts = _on_those_present(all_sum, ones, **params)
    triples = zip(derivatives, chosen, counts)
    return [
        None if d is None or count is None else where(flags, d / count, 0)
        for d, flags, count in triples
    ]


def _max_vjp(
    gs: Derivatives, needs: Sequence[bool], outs: Any, *args: Value, **params: Any
) -> Derivatives:
    gs, params = [g if needed else None for g, needed in zip(gs, needs)], _named_by_turn(**params)
    return _shares(_on_those_present(all_sum, gs, **params), outs, args, **params)


def _max_jvp(tangents: Derivatives, outs: Any, *args: Value, **params: Any) -> Derivatives:
    return _on_those_present(all_sum, _shares(tangents, outs, args, **params), **params)


_SUM = {"forward": exchanges.total, "infer": _by_strategy("ifc")}

all_sum: MultiResultPrimitive = _linear("all_sum", lambda: all_sum, **_SUM)
all_mean: MultiResultPrimitive = _linear(
    "all_mean", lambda: all_mean, forward=exchanges.mean, infer=_by_strategy("fc")
)
all_max = _collective(
    "all_max", forward=exchanges.maximum, infer=_by_strategy("if"), vjp=_max_vjp, jvp=_max_jvp
)

from_root: MultiResultPrimitive = _linear(
    "from_root", lambda: sum_to_root, forward=exchanges.from_root, infer=_by_root(None)
)
sum_to_root: MultiResultPrimitive = _linear(
    "sum_to_root", lambda: from_root, forward=exchanges.to_root, infer=_by_root("ifc")
)

# Every rank holds a copy of a model's parameters, but the copies stand for one value, whose
# gradient is the sum of theirs. `replicate` is the identity, and its transpose takes that sum.
# `merge` sums the ranks' results into one such value, and its transpose is the identity.
replicate: MultiResultPrimitive = _linear(
    "replicate",
    lambda: merge,
    forward=lambda xp, *xs, **_: list(xs),
    infer=_by_strategy(None),
    expand=lambda *xs, **_: list(xs),
    has_effects=False,
)
merge: MultiResultPrimitive = _linear("merge", lambda: replicate, **_SUM)
