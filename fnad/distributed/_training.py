"""Splitting a batch among the ranks, and averaging over its parts."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from fnad.backends.mpi.exchanges import Names
from fnad.core import trees
from fnad.core.errors import ArgumentError, ShapeError
from fnad.core.trees import Tree
from fnad.core.types import Value, is_inexact, real_dtype, widened
from fnad.distributed._collectives import leaf_name, mean_dtype, on_values, rank, size
from fnad.numpy.handles.array import Array
from fnad.numpy.handles.convert import is_traced, read
from fnad.primitives.arithmetic import multiply
from fnad.primitives.logic import cast, require, where
from fnad.transforms import collectives
from fnad.transforms.boundary import argument, form_of, is_array_like, transform
from fnad.transforms.frontend.crossing import call_user
from fnad.transforms.models import as_dicts, refilled
from fnad.transforms.tracebacks import Arguments, Result, entry_point


@entry_point
def shard(tree: Tree, axis: int = 0) -> Tree:
    """This rank's part of each array, as `numpy.array_split` divides `axis`. Nothing is sent.

    Every rank passes the same whole batch, and gets views of it.
    """
    leaves, structure = trees.flatten(tree)
    for path, leaf in zip(structure.paths(), leaves):
        ndim = getattr(leaf, "ndim", 0)
        if not -ndim <= axis < ndim:
            raise ShapeError(
                f"shard splits arrays along axis {axis}, but {leaf_name(path) or 'its argument'}"
                " has no such axis. Pass only the batch, as arrays."
            )
    lengths = sorted({leaf.shape[axis] for leaf in leaves})
    if len(lengths) > 1:
        raise ShapeError(f"shard needs one length along axis {axis}, but got {lengths}.")
    each, extra = divmod(sum(lengths), size())
    part = slice(*(r * each + min(r, extra) for r in (rank(), rank() + 1)))
    return structure.unflatten(x[(*[slice(None)] * (axis % x.ndim), part)] for x in leaves)


def _has_examples(leaf: Any) -> bool:
    """A scalar among the batch arguments, such as the weight of a penalty, is common to all."""
    return is_array_like(leaf) and bool(getattr(leaf, "shape", ()))


def _example_count(batch: Sequence[Tree]) -> int:
    lengths = sorted({leaf.shape[0] for leaf in filter(_has_examples, trees.flatten(batch)[0])})
    if len(lengths) != 1:
        found = f"their first axes have the lengths {lengths}" if lengths else "they hold no array"
        raise ArgumentError(
            f"data_parallel counts the examples in the batch arguments, but {found}. By default"
            " these are all positional arguments but the first: name others with batch_argnums."
        )
    return int(lengths[0])


def _replicated(arguments: dict[int | str, Tree], batch: Sequence[int], strategy: str) -> Tree:
    """The arguments, such that an enclosing `grad` sums the common ones' gradients over ranks."""
    leaves, structure = trees.flatten_in_order(as_dicts(arguments, is_traced))
    paths = structure.paths()
    common = [
        i
        for i, leaf in enumerate(leaves)
        if type(leaf) is Array and is_traced(leaf) and is_inexact(leaf.dtype)
        if not (paths[i][0] in batch and _has_examples(leaf))
    ]
    if not common:
        return arguments
    names = tuple(f"the gradient of argument {leaf_name(paths[i])}" for i in common)
    values = [read(leaves[i]) for i in common]
    for i, value in zip(common, collectives.replicate(*values, names=names, strategy=strategy)):
        leaves[i] = argument(value, form_of(leaves[i]))
    return refilled(arguments, structure.unflatten(leaves))


def _weighted_mean(values: list[Value], names: Names, count: int, strategy: str) -> list[Value]:
    own = np.float64(count)
    (total,) = collectives.all_sum(own, names=("the number of examples",), strategy=strategy)
    message = "data_parallel got a batch with no example on any rank."
    weight = own / require(total, total > 0, error="ZeroWeightError", message=message)

    def weighted(x: Value) -> Value:
        dtype = widened(mean_dtype(x.dtype))
        x = cast(x, dtype)
        # The mean over an empty shard is NaN, which a weight of zero would not remove.
        return multiply(x if count else where(np.False_, x, 0), cast(weight, real_dtype(dtype)))

    sums = collectives.merge(*map(weighted, values), names=names, strategy=strategy)
    return [cast(total, mean_dtype(x.dtype)) for total, x in zip(sums, values)]


@transform
def data_parallel(
    fun: Callable[Arguments, Result],
    *,
    batch_argnums: int | Sequence[int] | None = None,
    strategy: str = "all_reduce",
) -> Callable[Arguments, Result]:
    """`fun` on this rank's shard, with its results averaged over the examples of all ranks.

    Each result of `fun` must be a mean over the shard, as a mean loss and its gradients are. The
    ranks are weighted by the length of the first axis of the arguments in `batch_argnums`: by
    default, all positional ones but the first. The other arguments are the same on every rank.
    `strategy` is that of `all_reduce`.
    """
    collectives.require_strategy(strategy)

    def averaged(*args: Any, **kwargs: Any) -> Tree:
        batch = _batch_positions(batch_argnums, len(args))
        count = _example_count([args[i] for i in batch])
        given = _replicated({**dict(enumerate(args)), **kwargs}, batch, strategy)  # type: ignore[dict-item]
        result = call_user(fun, *[given.pop(i) for i in range(len(args))], **given)
        return on_values(lambda xs, names: _weighted_mean(xs, names, count, strategy), result)

    return averaged


def _batch_positions(numbers: int | Sequence[int] | None, count: int) -> list[int]:
    if numbers is None:
        return list(range(1, count))
    chosen = list(map(operator.index, numbers if isinstance(numbers, Iterable) else [numbers]))
    if not all(-count <= number < count for number in chosen):
        raise ArgumentError(f"batch_argnums is {numbers}, but {count} arguments were given.")
    return [number % count for number in chosen]
