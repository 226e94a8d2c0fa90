"""`vmap`: a trace whose values carry a hidden batch axis, always the first."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import optree

from fnad.core import trees
from fnad.core.errors import ArgumentError, ShapeError
from fnad.core.primitive import Primitive, Unbatched
from fnad.core.tracing import Params, Trace, Tracer, resume
from fnad.core.trees import Tree
from fnad.core.types import Value, type_of
from fnad.numpy._convert import order_of
from fnad.numpy._layout import unknown_unless_flat
from fnad.primitives.shapes import broadcast, move_axis
from fnad.transforms.boundary import (
    Function,
    argument,
    call_user,
    guard_arrays,
    incoming,
    is_array_like,
    natural_form,
    outgoing,
    result_values,
    transform,
)


class BatchTracer(Tracer):
    __slots__ = ("value",)

    def __init__(self, trace: Trace, value: Value) -> None:
        self.trace, self.value = trace, value
        self.shape, self.dtype = value.shape[1:], value.dtype

    def describe(self) -> str:
        return f"under vmap this {type_of(self)} differs from one example to the next"


class BatchTrace(Trace):
    def split(self, value: Value) -> tuple[Value, bool]:
        """The array under a value, and whether it has the batch axis."""
        if type(value) is BatchTracer and value.trace is self:
            return value.value, True
        return value, False

    def _join(self, out: Value) -> Value:
        return out.value if type(out) is Unbatched else BatchTracer(self, out)

    def apply(self, primitive: Primitive, args: Sequence[Value], params: Params) -> Value:
        pairs = list(map(self.split, args))
        batched = tuple([flag for _, flag in pairs])
        if not any(batched):
            return self.parent.apply(primitive, args, params)
        try:
            with resume(self.parent):
                out = primitive.batch(batched, *[value for value, _ in pairs], **params)
        except ShapeError:
            primitive.infer(*map(type_of, args), **params)  # Tells of one example's shapes.
            raise
        return list(map(self._join, out)) if primitive.multiple_results else self._join(out)


def batch_values(
    function: Callable[..., Sequence[Value]], args: Sequence[Value], batched: Sequence[bool]
) -> list[tuple[Value, bool]]:
    """Map a function of values over a first axis. Says of each result whether it has that axis."""
    with BatchTrace("vmap") as trace:
        outs = function(*[BatchTracer(trace, x) if flag else x for x, flag in zip(args, batched)])
        return list(map(trace.split, outs))


def _axis_of_each_leaf(axes: Any, tree: Tree, name: str) -> list[int | None]:
    """Spread `axes`, a prefix of `tree` in which None is a leaf, over the leaves of `tree`."""
    if axes is None or type(axes) is int:
        return [axes] * len(trees.flatten(tree)[0])
    given, prefix = optree.tree_flatten(axes, none_is_leaf=True, namespace=trees.NAMESPACE)
    try:
        pairs = zip(
            [a if a is None else operator.index(a) for a in given], prefix.flatten_up_to(tree)
        )
    except (TypeError, ValueError):
        raise ArgumentError(
            f"vmap's {name}={axes!r} does not fit {trees.flatten(tree)[1]}. It must be an integer,"
            " None, or a pytree of those with the same structure, as far as it goes."
        ) from None
    return [axis for axis, subtree in pairs for _ in trees.flatten(subtree)[0]]


def _position(axis: int, rank: int, what: str) -> int:
    if not -rank <= axis < rank:
        raise ArgumentError(f"vmap cannot use axis {axis} of {what} with {rank} axes.")
    return axis % rank


def _batch_first(leaf: Any, axis: int) -> Value:
    if not is_array_like(leaf):
        raise ArgumentError(f"vmap cannot map over a {type(leaf).__name__}: give it the axis None.")
    value = incoming(leaf)
    return move_axis(value, _position(axis, value.ndim, "an argument"), 0)


def _common_size(values: Sequence[Value], axis_size: int | None) -> int:
    sizes = [value.shape[0] for value in values] + ([] if axis_size is None else [axis_size])
    if not sizes:
        raise ArgumentError("vmap needs an argument to map over, or axis_size.")
    if len(set(sizes)) > 1:
        raise ShapeError(f"vmap needs mapped axes of one length, but their lengths are {sizes}.")
    return int(sizes[0])


def _placed(value: Value, batched: bool, axis: int | None, size: int) -> Value:
    if axis is None:
        if batched:
            raise ArgumentError(
                "vmap's out_axes is None for a result that differs across the batch."
            )
        return value
    value = value if batched else broadcast(value, shape=(size, *value.shape))
    return move_axis(value, 0, _position(axis, value.ndim, "a result"))


@transform
def vmap(
    fun: Function, in_axes: Any = 0, out_axes: Any = 0, *, axis_size: int | None = None
) -> Function:
    """Map `fun` over an axis of its arguments, as whole-array operations rather than a loop.

    `in_axes` is the mapped axis: an integer for all arguments, or a tuple with an entry for each,
    which is an integer, None for "not mapped", or a pytree of those. Keyword arguments are mapped
    over their first axis. `out_axes` says likewise where the axis goes in the results. `axis_size`
    is needed only if nothing is mapped.
    """
    in_axes = tuple(in_axes) if isinstance(in_axes, list) else in_axes

    def call(*args: Any, **kwargs: Any) -> Tree:
        leaves, structure = trees.flatten((args, kwargs))
        axes = _axis_of_each_leaf(in_axes, args, "in_axes")
        axes += [0] * (len(leaves) - len(axes))
        mapped = {i: _batch_first(leaves[i], a) for i, a in enumerate(axes) if a is not None}
        size = _common_size(list(mapped.values()), axis_size)
        results: list[Tree] = []

        def on_example(*values: Value) -> list[Value]:
            given = [leaf if i in mapped else guard_arrays(leaf) for i, leaf in enumerate(leaves)]
            for i, value in zip(mapped, values):
                order = order_of(leaves[i]) and unknown_unless_flat(value.shape)
                given[i] = argument(value, natural_form(value)._replace(order=order))
            example_args, example_kwargs = structure.unflatten(given)  # type: ignore[misc]
            results.append(call_user(fun, *example_args, **example_kwargs))
            return result_values(trees.flatten(results[-1])[0], "vmap")

        outs = batch_values(on_example, list(mapped.values()), [True] * len(mapped))
        places = _axis_of_each_leaf(out_axes, results[-1], "out_axes")
        values = [_placed(*out, axis, size) for out, axis in zip(outs, places)]
        return trees.flatten(results[-1])[1].unflatten(outgoing(values, held=leaves))

    return call
