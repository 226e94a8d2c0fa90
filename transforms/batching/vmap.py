"""`vmap`: maps a function of pytrees over an axis, all at once or in chunks."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np
import optree

import fnad.transforms.control  # noqa: F401  (It gives `loop` its rules.)
from fnad.core import trees
from fnad.core.errors import ArgumentError, MutationError, ShapeError
from fnad.core.program import split
from fnad.core.source import at_user_line
from fnad.core.staging import PartialTrace
from fnad.core.tracing import context
from fnad.core.trees import Structure, Tree
from fnad.core.types import ArrayType, Value
from fnad.numpy.handles.convert import handle, order_of, read
from fnad.numpy.handles.layout import unknown_unless_flat
from fnad.numpy.handles.sharing import was_written
from fnad.primitives.control import rows_at, scan_values
from fnad.primitives.regions import concatenated, slice_along
from fnad.primitives.shapes import broadcasted, move_axis, reshaped
from fnad.transforms.batching.trace import batch_values
from fnad.transforms.boundary import (
    Function,
    incoming,
    is_array_like,
    leaf_name,
    natural_form,
    outgoing,
    result_values,
    transform,
)
from fnad.transforms.frontend.arguments import overlap
from fnad.transforms.frontend.crossing import Crossing, guard_arrays, result_of
from fnad.transforms.frontend.rewriting.functions import Author, author_of
from fnad.transforms.frontend.runtime.items import set_item
from fnad.transforms.objects import flatten_objects, opened
from fnad.transforms.tracebacks import Arguments

# A result of a mapped function, and whether it has the batch axis.
Mapped = tuple[Value, bool]


def _axis_of_each_leaf(axes: Any, tree: Tree, name: str) -> list[int | None]:
    """Spread `axes`, a prefix of `tree` in which None is a leaf, over the leaves of `tree`."""
    if axes is None or type(axes) is int:
        return [axes] * len(trees.flatten(tree)[0])
    given, prefix = optree.tree_flatten(axes, none_is_leaf=True, namespace=trees.NAMESPACE)
    try:
        numbers = [axis if axis is None else operator.index(axis) for axis in given]
        pairs = zip(numbers, prefix.flatten_up_to(tree))
    except (TypeError, ValueError):
        raise ArgumentError(
            f"vmap's {name}={axes!r} does not fit {trees.flatten(tree)[1]}. It must be an integer,"
            " None, or a pytree of those with the same structure, as far as it goes."
        ) from None
    return [axis for axis, subtree in pairs for _ in trees.flatten(subtree)[0]]


def _position(axis: int, rank: int, what: Callable[[], str]) -> int:
    if not -rank <= axis < rank:
        raise ArgumentError(f"vmap cannot use axis {axis} of {what()} with {rank} axes.")
    return axis % rank


def _argument_name(structure: Structure, position: int) -> str:
    name = leaf_name(structure, position, "call")
    return name.replace("call[0]", "args", 1).replace("call[1]", "kwargs", 1)


def _batch_first(leaf: Any, axis: int, name: Callable[[], str]) -> Value:
    if not is_array_like(leaf):
        kind = type(leaf).__name__
        raise ArgumentError(f"vmap cannot map over a {kind}, {name()}: give it the axis None.")
    value = incoming(leaf)
    return move_axis(value, _position(axis, value.ndim, lambda: f"{name()}, an argument"), 0)


def _common_size(mapped: dict[int, Value], structure: Structure, axis_size: int | None) -> int:
    sizes = [x.shape[0] for x in mapped.values()] + ([] if axis_size is None else [axis_size])
    if not sizes:
        raise ArgumentError("vmap needs an argument to map over, or axis_size.")
    if len(set(sizes)) > 1:
        firsts = {x.shape[0]: i for i, x in reversed(mapped.items())}
        each = ", ".join(f"{_argument_name(structure, i)} has {n}" for n, i in firsts.items())
        raise ShapeError(
            f"vmap needs mapped axes of one length, but their lengths are {sizes}: {each}."
        )
    return int(sizes[0])


def _scan_chunks(function: Function, values: Sequence[Value], chunk_size: int) -> list[Mapped]:
    """Map `function` in a compiled loop over chunks, which must divide the batch."""
    size, flags = values[0].shape[0], list[bool]()
    chunks = [reshaped(x, (size // chunk_size, chunk_size, *x.shape[1:])) for x in values]

    def step(*parts: Value) -> list[Value]:
        pairs = batch_values(function, parts, [True] * len(parts))
        flags.extend(flag for _, flag in pairs)
        return [value for value, _ in pairs]

    outs = scan_values(step, [], chunks, name="vmap")
    return [
        (reshaped(y, (size, *y.shape[2:])) if flag else rows_at([y], 0)[0], flag)
        for y, flag in zip(outs, flags)
    ]


def _traced_once(function: Function, types: Sequence[ArrayType]) -> Function:
    """`function` as a program, so that its Python effects happen once, and not for each chunk."""
    with _ExampleTrace("vmap") as trace:
        program, captured = trace.finish(function(*map(trace.new_input, types)))
    return partial(program, *captured)


class _ExampleTrace(PartialTrace):
    hides_values = maps = True

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.staged = self.parent.staged


def _map_pieces(
    function: Function, values: Sequence[Value], size: int, chunk_size: int | None
) -> Iterator[tuple[list[Mapped], int]]:
    """The results for consecutive pieces of the batch, each with its length."""
    if chunk_size is None or chunk_size >= size or not values:
        yield batch_values(function, values, [True] * len(values)), size
        return
    function = _traced_once(function, [ArrayType(x.shape[1:], x.dtype) for x in values])
    # Under jit, all full chunks go into one compiled loop. Otherwise Python loops over them.
    stride = size - size % chunk_size if context.trace.staged else chunk_size
    for start in range(0, size, stride):
        length = min(stride, size - start)
        parts = [slice_along(x, 0, slice(start, start + length)) for x in values]
        if length > chunk_size:
            yield _scan_chunks(function, parts, chunk_size), length
        else:
            yield batch_values(function, parts, [True] * len(parts)), length


def _placed(pieces: Sequence[Mapped], lengths: Sequence[int], axis: int | None) -> Value:
    if axis is None:
        if any(batched for _, batched in pieces):
            raise ArgumentError(
                "vmap's out_axes is None for a result that differs across the batch."
            )
        return pieces[0][0]
    parts = [x if flag else broadcasted(x, (n, *x.shape)) for (x, flag), n in zip(pieces, lengths)]
    value = concatenated(parts, 0) if len(parts) > 1 else parts[0]
    return move_axis(value, 0, _position(axis, value.ndim, lambda: "a result"))


def require_chunk_size(chunk_size: Any) -> None:
    is_integer = isinstance(chunk_size, int | np.integer) and type(chunk_size) is not bool
    if chunk_size is not None and not (is_integer and chunk_size > 0):
        raise ArgumentError(f"chunk_size must be a positive integer or None, not {chunk_size!r}.")


@transform
def vmap(
    fun: Callable[Arguments, Any],
    in_axes: Any = 0,
    out_axes: Any = 0,
    axis_name: Hashable = None,
    axis_size: int | None = None,
    *,
    chunk_size: int | None = None,
) -> Callable[Arguments, Any]:
    """Map `fun` over an axis of its arguments, as whole-array operations rather than a loop.

    `in_axes` is the mapped axis: an integer for all arguments, or a tuple with an entry for each,
    which is an integer, None for "not mapped", or a pytree of those. Keyword arguments are mapped
    over their first axis. `out_axes` says likewise where the axis goes in the results. `axis_size`
    is needed only if nothing is mapped. With `chunk_size`, only that many examples are computed
    at a time, which bounds the memory of the intermediate values. JAX's `axis_name` is accepted,
    but no operation refers to an axis by name.
    """
    require_chunk_size(chunk_size)
    in_axes = tuple(in_axes) if isinstance(in_axes, list) else in_axes

    def call(*args: Any, **kwargs: Any) -> Tree:
        args, kwargs = opened((args, kwargs))
        leaves, structure = trees.flatten((args, kwargs))
        axes = _axis_of_each_leaf(in_axes, args, "in_axes")
        axes += [0] * (len(leaves) - len(axes))
        mapped = {
            i: _batch_first(leaves[i], a, partial(_argument_name, structure, i))
            for i, a in enumerate(axes)
            if a is not None
        }
        size = _common_size(mapped, structure, axis_size)
        example = _Example(fun, structure, leaves, list(mapped))
        outs, lengths = zip(*_map_pieces(example, list(mapped.values()), size, chunk_size))
        results, written = split(zip(*outs), example.n_results)
        places = _axis_of_each_leaf(out_axes, example.skeleton, "out_axes")
        values = [_placed(pieces, lengths, axis) for pieces, axis in zip(results, places)]
        found = example.structure.unflatten(outgoing(values, held=leaves))
        for i, pieces in zip(example.written, written):
            if any(overlap(leaves[i], other) for j, other in enumerate(leaves) if j != i):
                problem = "Under vmap, an argument that is written to shares memory with another."
                raise MutationError(at_user_line(problem, "Pass a copy."))
            set_item(leaves[i], ..., *outgoing([_placed(pieces, lengths, axes[i])]))
        for crossing in example.crossings:
            crossing.deliver()
        return found

    return call


class _Example:
    """The function on one example. After its results it gives the arguments that it wrote to."""

    def __init__(self, fun: Function, structure: Structure, leaves: list[Any], mapped: list[int]):
        self._fun, self._structure, self._leaves, self._mapped = fun, structure, leaves, mapped
        self.crossings: list[Crossing] = []

    def __call__(self, *values: Value) -> list[Value]:
        with Crossing(lambda value: value) as crossing:
            self.crossings.append(crossing)
            # A write to an outside array would happen once, and not once for each example. That is
            # just right for the functions that fnad itself maps, as in `jacfwd`.
            is_python = type(self._fun) is FunctionType
            crossing.passes_writes = is_python and author_of(self._fun.__module__) is Author.FNAD
            given = [
                x if i in self._mapped else guard_arrays(x) for i, x in enumerate(self._leaves)
            ]
            for i, value in zip(self._mapped, values):
                order = order_of(self._leaves[i]) and unknown_unless_flat(value.shape)
                given[i] = handle(value, natural_form(value).kind, order)
            args, kwargs = self._structure.unflatten(given)
            results, self.structure = flatten_objects(result_of(self._fun, *args, **kwargs))
            self.skeleton, self.n_results = (
                opened(self.structure.unflatten([0.0] * len(results))),
                len(results),
            )
            self.written = [i for i in self._mapped if was_written(given[i])]
            if any(given[i]._shape != value.shape for i, value in zip(self._mapped, values)):
                problem = "Under vmap, an argument cannot change its shape in place."
                raise MutationError(at_user_line(problem, "Write x = x.reshape(shape)."))
            return [
                *result_values(results, self.structure, "vmap"),
                *[read(given[i]) for i in self.written],
            ]
