"""Ranks, and collectives on pytrees."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import fnad
from fnad.backends.mpi.exchanges import Names
from fnad.backends.mpi.job import current_job
from fnad.core import trees
from fnad.core.errors import ArgumentError, DtypeError
from fnad.core.trees import Tree
from fnad.core.types import DType, Value, is_inexact
from fnad.primitives.logic import bitwise_xor, cast
from fnad.transforms import collectives
from fnad.transforms.boundary import incoming, is_array_like, outgoing
from fnad.transforms.models import as_dicts, refilled
from fnad.transforms.tracebacks import entry_point

_SIGN_BIT = np.uint64(1 << 63)


def rank() -> int:
    """The number of this process in its job, from 0."""
    return current_job().rank


def size() -> int:
    """How many processes the job has."""
    return current_job().size


def leaf_name(path: Sequence[Any]) -> str:
    """How a leaf is reached, such as `['layers'][0]`."""
    return "".join(f"[{key!r}]" for key in path)


def on_values(function: Callable[[list[Value], Names], Sequence[Value]], tree: Tree) -> Tree:
    """Apply a collective to all leaves. Under jit it runs at each call, even on constants.

    The leaves of a plain object are its floating-point attributes.
    """
    leaves, structure = trees.flatten(dicts := as_dicts(tree))
    names = tuple(map(leaf_name, structure.paths()))
    for name, leaf in zip(names, leaves):
        if not is_array_like(leaf):
            raise ArgumentError(
                f"Only arrays and numbers can go between ranks, but {name or 'this'} is a"
                f" {type(leaf).__name__}. Register a class with fnad.tree.register_dataclass."
            )
    values = list(map(incoming, leaves))
    result = structure.unflatten(outgoing(function(values, names), held=values))
    return result if dicts is tree else refilled(tree, result)


def mean_dtype(dtype: DType) -> DType:
    return dtype if is_inexact(dtype) else np.dtype(np.float64)


def _sum(values: list[Value], **params: Any) -> list[Value]:
    def as_in_numpy(x: Value) -> Value:
        if is_inexact(x.dtype):
            return x
        return cast(x, np.dtype(np.uint64 if x.dtype.kind == "u" else np.int64))

    return collectives.summed(collectives.all_sum, list(map(as_in_numpy, values)), **params)


def _mean(values: list[Value], **params: Any) -> list[Value]:
    inexact = [cast(x, mean_dtype(x.dtype)) for x in values]
    return collectives.summed(collectives.all_mean, inexact, **params)


def _max(values: list[Value], **params: Any) -> list[Value]:
    def in_signed_order(x: Value) -> Value:
        """Flip the top bit of uint64, so that it orders the same as int64. Twice undoes it."""
        return bitwise_xor(x, _SIGN_BIT) if x.dtype == np.uint64 else x

    if any(x.dtype.kind == "c" for x in values):
        raise DtypeError('all_reduce(op="max") needs real numbers. Take abs() or .real first.')
    sent = [cast(in_signed_order(x), collectives.wire_dtype(x.dtype)) for x in values]
    results = collectives.all_max(*sent, **params)
    return [in_signed_order(cast(result, x.dtype)) for result, x in zip(results, values)]


_OPS = {"sum": _sum, "mean": _mean, "max": _max}


@entry_point
def all_reduce(tree: Tree, op: str = "sum", strategy: str = "all_reduce") -> Tree:
    """Combine each leaf of `tree` over all ranks, and give every rank the result.

    `op` is "sum", "mean" or "max", with the dtype of NumPy's function of that name. `strategy` is
    "all_reduce", "parameter_server" (through rank 0) or "hierarchical" (within each host, then
    across hosts). Under `grad`, a rank gets the gradient of the sum of all ranks' results.
    """
    if op not in _OPS:
        raise ArgumentError(f"op must be one of {tuple(_OPS)}, but is {op!r}.")
    collectives.require_strategy(strategy)
    return on_values(lambda values, names: _OPS[op](values, names=names, strategy=strategy), tree)


@entry_point
def broadcast(tree: Tree, root: int = 0) -> Tree:
    """The `tree` of rank `root`. Every rank passes one of the same structure, shapes and dtypes."""
    root = operator.index(root)
    return on_values(lambda xs, names: collectives.from_root(*xs, names=names, root=root), tree)


@entry_point
def memory_stats(device: Any = None) -> list[Any]:
    """A list of every rank's `fnad.memory_stats(device)`. All ranks must call it."""
    return current_job().gather(("is in memory_stats",), fnad.memory_stats(device))
