"""The operations that involve every rank of a job.

Their derivatives are those of the job as a whole: a cotangent goes back to each rank that
contributed. No program has the rank or the size in it, so a graph runs on any number of ranks.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from fnad.core.errors import ArgumentError, DtypeError, InvalidProgramError
from fnad.core.primitive import PRIMITIVES, MultiResultPrimitive, Primitive, Rule
from fnad.core.types import ArrayType, DType, Value, is_inexact, widened
from fnad.primitives.logic import cast, where
from fnad.transforms.control.programs import Flags, batch_results

# How error messages refer to each operand.
Names = tuple[str, ...]

STRATEGIES = ("all_reduce", "parameter_server", "hierarchical")
_INT64 = np.dtype(np.int64)


def require_strategy(strategy: str) -> None:
    if strategy not in STRATEGIES:
        raise ArgumentError(f"strategy must be one of {STRATEGIES}, but is {strategy!r}.")


def _checked(types: Sequence[ArrayType], names: Names, kinds: str | None) -> list[ArrayType]:
    """With `kinds`, MPI or NCCL does arithmetic on the operands, and on few dtypes."""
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


def summed(primitive: Primitive, values: Sequence[Value], **params: Any) -> list[Value]:
    """Apply a collective that adds. Integers wrap around alike in any dtype, so int64 serves."""
    results = primitive(*[cast(x, wire_dtype(x.dtype)) for x in values], **params)
    return [cast(result, x.dtype) for result, x in zip(results, values)]


def _on_those_present(
    name: str, derivatives: Sequence[Value | None], names: Names, **params: Any
) -> list[Value | None]:
    """Apply a linear collective to the derivatives that are not zero."""
    flags = [x is not None for x in derivatives]
    if not any(flags):
        return list(derivatives)
    present, names = [x for x in derivatives if x is not None], (*itertools.compress(names, flags),)
    results = iter(summed(PRIMITIVES[name], present, names=names, **params))
    return [next(results) if flag else None for flag in flags]


def _named_by_turn(*, names: Names, turn: int, **params: Any) -> dict[str, Any]:
    """Ranks that use the results of different calls must disagree, rather than mix them up."""
    labels = [f"{name or 'an array'} (going back through call {turn + 1})" for name in names]
    return {"names": tuple(labels), **params}


def _exchange(name: str) -> Rule:
    """A forward rule. Only a program that runs one needs the code that talks to other ranks."""

    def forward(*args: Any, **params: Any) -> Any:
        from fnad.backends.mpi import exchanges

        return getattr(exchanges, name)(*args, **params)

    return forward


def _collective(name: str, **rules: Any) -> Primitive:
    """An operation that treats each element of each operand alike."""

    def batch(batched: Flags, *args: Value, **params: Any) -> list[Value]:
        return batch_results(primitive(*args, **params), batched)

    rules.setdefault("has_effects", True)
    primitive: MultiResultPrimitive = MultiResultPrimitive(
        name, batch=batch, communicates=True, **rules
    )
    return primitive


def _linear(name: str, transpose: str, **rules: Any) -> Primitive:
    def vjp(gs: Sequence[Value], needs: Sequence[bool], *_: Any, **params: Any) -> list[Value]:
        wanted = [g if needed else None for g, needed in zip(gs, needs)]
        return _on_those_present(transpose, wanted, **_named_by_turn(**params))

    def jvp(tangents: Sequence[Value], *_: Any, **params: Any) -> list[Value]:
        return _on_those_present(name, tangents, **params)

    return _collective(name, vjp=vjp, jvp=jvp, **rules)


def _shares(
    derivatives: Sequence[Value], outs: Sequence[Value], args: Sequence[Value], **params: Any
) -> list[Value]:
    """This rank's part in each derivative of a maximum. Ranks that tie have equal parts."""
    chosen = [(x == out) | (x != x) for x, out in zip(args, outs)]
    ones = [d if d is None else cast(flags, d.dtype) for d, flags in zip(derivatives, chosen)]
    counts = _on_those_present("all_sum", ones, **params)
    triples = zip(derivatives, chosen, counts)
    return [d if d is None else where(flags, d / count, 0) for d, flags, count in triples]


def _max_vjp(
    gs: Sequence[Value], needs: Sequence[bool], outs: Any, *args: Value, **params: Any
) -> Any:
    gs, params = [g if needed else None for g, needed in zip(gs, needs)], _named_by_turn(**params)
    return _shares(_on_those_present("all_sum", gs, **params), outs, args, **params)


def _max_jvp(tangents: Sequence[Value], outs: Any, *args: Value, **params: Any) -> Any:
    return _on_those_present("all_sum", _shares(tangents, outs, args, **params), **params)


_SUM = {"forward": _exchange("total"), "infer": _by_strategy("ifc")}

all_sum = _linear("all_sum", "all_sum", **_SUM)
all_mean = _linear("all_mean", "all_mean", forward=_exchange("mean"), infer=_by_strategy("fc"))
all_max = _collective(
    "all_max", forward=_exchange("maximum"), infer=_by_strategy("if"), vjp=_max_vjp, jvp=_max_jvp
)

from_root = _linear(
    "from_root", "sum_to_root", forward=_exchange("from_root"), infer=_by_root(None)
)
_linear("sum_to_root", "from_root", forward=_exchange("to_root"), infer=_by_root("ifc"))

# For a value that all ranks hold, but that stands for one and so is differentiated once:
# `replicate` hands it to each rank's own computation, and `merge` sums theirs into such a value.
replicate = _linear(
    "replicate",
    "merge",
    forward=lambda xp, *xs, **_: list(xs),
    infer=_by_strategy(None),
    expand=lambda *xs, **_: list(xs),
    has_effects=False,
)
merge = _linear("merge", "replicate", **_SUM)
