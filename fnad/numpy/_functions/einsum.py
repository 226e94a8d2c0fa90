"""Einsum, as a chain of contractions of two arrays."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fnad.core.errors import ShapeError
from fnad.core.lengths import filled, is_fixed
from fnad.core.types import DType, RealArray, Shape, Value
from fnad.numpy.handles import layout
from fnad.numpy.handles.array import Array
from fnad.numpy.handles.convert import ArrayLike, apply, as_array, needs_primitives
from fnad.numpy.handles.dispatch import call_numpy, deliver, implements, widened_for
from fnad.numpy.handles.layout import Order, Strides
from fnad.numpy.handles.ufuncs import cast
from fnad.numpy.handles.view import ArrayView
from fnad.numpy.handles.view_steps import Take
from fnad.primitives import shapes, sums
from fnad.primitives.contraction import contract

# An operand of einsum with its labels.
Term = tuple[Value, str]

# To learn the layout of NumPy's result we run it on small arrays. Each label doubles that cost.
_MOST_LABELS_TRIED = 16


class _Diagonal(Take):
    """The elements whose positions on some axes are equal, as a new first axis."""

    def strides(self, strides: Strides) -> Strides:
        rest = [stride for axis, stride in enumerate(strides) if axis not in self.axes]
        return (sum(strides[axis] for axis in self.axes), *rest)


# For choosing the order of contractions, a length that is known only at run time counts as this.
_GUESSED_LENGTH = 100


def _without_repeats(x: ArrayLike, labels: str) -> Term:
    """A view of the diagonal wherever a label is repeated."""
    for label in dict.fromkeys(labels):
        axes = tuple(axis for axis, other in enumerate(labels) if other == label)
        if len(axes) > 1:
            if len({x.shape[axis] for axis in axes}) > 1:
                raise ShapeError(f"einsum: the axes labelled {label!r} differ in shape {x.shape}")
            x = ArrayView(x, _Diagonal((np.arange(x.shape[axes[0]]),) * len(axes), axes, x.shape))
            labels = label + labels.replace(label, "")
    return x, labels


def _summed_down_to(x: Value, labels: str, kept: str) -> Term:
    axes = tuple(axis for axis, label in enumerate(labels) if label not in kept)
    x = sums.reduce_sum(x, axes=axes) if axes else x
    return x, "".join(label for label in labels if label in kept)


def _without_broadcast_axes(term: Term, other: Term) -> Term:
    (x, labels), lengths = term, dict(zip(other[1], other[0].shape))
    kept = [(key, n) for key, n in zip(labels, x.shape) if n != 1 or lengths.get(key, 1) == 1]
    return shapes.reshaped(x, [n for _, n in kept]), "".join(label for label, _ in kept)


def contract_pair(first: Term, second: Term, out: str) -> Value:
    """The einsum of two terms, whose axes of length one broadcast."""
    first, second = _without_broadcast_axes(first, second), _without_broadcast_axes(second, first)
    a, left = _summed_down_to(*first, out + second[1])
    b, right = _summed_down_to(*second, out + left)
    return contract(a, b, spec=f"{left},{right}->{out}")


@functools.lru_cache(maxsize=1024)
def _cheap_path(inputs: tuple[str, ...], out: str, sizes: tuple[Shape, ...]) -> Any:
    """The groups of terms to contract, in order."""
    if len(inputs) <= 2:
        return [range(len(inputs))]
    import opt_einsum

    return opt_einsum.contract_path(f"{','.join(inputs)}->{out}", *sizes, shapes=True)[0]


def _contract_all(*values: Value, inputs: tuple[str, ...], out: str) -> Value:
    terms = list(zip(values, inputs))
    for group in _cheap_path(
        inputs, out, tuple(filled(x.shape, itertools.repeat(_GUESSED_LENGTH)) for x in values)
    ):
        chosen = [terms.pop(position) for position in sorted(group, reverse=True)]
        while len(chosen) > 1:
            first, second = chosen.pop(), chosen.pop()
            needed = out + "".join(labels for _, labels in terms + chosen)
            kept = "".join(key for key in dict.fromkeys(first[1] + second[1]) if key in needed)
            kept = kept if terms or chosen else out
            chosen.append((contract_pair(first, second, kept), kept))
        terms += chosen
    x, labels = _summed_down_to(*terms[0], out)
    return shapes.transposed(x, [labels.index(label) for label in out])


class _Model(NamedTuple):
    """An operand without its data, and with no axis longer than two."""

    shape: Shape
    dtype: DType
    order: Order

    def zeros(self, longest: int) -> RealArray:
        shape = [min(max(n, 1), longest) for n in self.shape]
        return layout.copy_in_order(np.zeros(shape, self.dtype), self.order)


class _Plan(NamedTuple):
    inputs: list[str]
    out: str
    dtype: DType
    order: Order


@functools.lru_cache(maxsize=1024)
def _plan(arguments: tuple[Any, ...], dtype: Any, order: Any, casting: Any, tuned: bool) -> _Plan:
    """Have NumPy check the subscripts, and choose the dtype and the layout, on small arrays."""
    from opt_einsum.parser import parse_einsum_input

    def examples(longest: int) -> list[Any]:
        return [item.zeros(longest) if type(item) is _Model else item for item in arguments]

    options = {"dtype": dtype, "order": order, "casting": casting}
    result = np.einsum(*examples(1), **options)
    inputs, out, _ = parse_einsum_input(examples(1))
    orders = [item.order for item in arguments if type(item) is _Model]
    is_knowable = layout.UNKNOWN not in orders and not (tuned and len(orders) > 2)
    result_order: Order = layout.UNKNOWN
    if is_knowable and len(set(inputs)) <= _MOST_LABELS_TRIED:
        result_order = layout.order_of_real(np.einsum(*examples(2), optimize=tuned, **options))
    return _Plan(inputs.split(","), out, result.dtype, result_order)


def _places_of_arrays(operands: Sequence[Any]) -> range:
    """The arrays follow one string, or alternate with lists of labels."""
    if isinstance(operands[0], str):
        return range(1, len(operands))
    return range(0, len(operands) - 1, 2)


@implements(np.einsum, direct=True)
def einsum(
    *operands: Any,
    out: Any = None,
    dtype: Any = None,
    order: str = "K",
    casting: Any = "safe",
    optimize: Any = False,
) -> ArrayLike:
    places = _places_of_arrays(operands)
    if len(places) != 1 and out is None and not needs_primitives(operands):
        options = {"dtype": dtype, "order": order, "casting": casting, "optimize": optimize}
        return call_numpy(np.einsum, operands, options, pure=True)
    arrays = {place: as_array(operands[place]) for place in places}
    if out is not None and dtype is None:
        arrays = {place: widened_for(out, x) for place, x in arrays.items()}
    arguments = list(operands)
    for place, item in enumerate(operands):
        if (x := arrays.get(place)) is not None:
            arguments[place] = _Model(tuple([min(n, 2) for n in x._shape]), x.dtype, x._order)
        elif not isinstance(item, str):
            arguments[place] = tuple(item)
    plan = _plan(tuple(arguments), dtype, order, casting, bool(optimize))
    views, inputs = zip(*map(_without_repeats, arrays.values(), plan.inputs))
    if len(views) == 1 and len(inputs[0]) == len(plan.out) and views[0].dtype == plan.dtype:
        result = views[0].transpose([inputs[0].index(label) for label in plan.out])[()]
    else:
        views = tuple(cast(x, plan.dtype) for x in views)
        result = apply(_contract_all, *views, inputs=inputs, out=plan.out)
        if isinstance(result, Array) and layout.unknown_unless_flat(result._shape):
            result._order = plan.order if is_fixed(result._shape) else layout.UNKNOWN
    return result if out is None else deliver(result, out, casting=casting)


@implements(np.einsum_path)
def einsum_path(*operands: Any, optimize: Any = "greedy") -> Any:
    arguments = list(operands)
    for place in _places_of_arrays(operands):
        arguments[place] = np.broadcast_to(0.0, as_array(operands[place]).shape)
    return np.einsum_path(*arguments, optimize=optimize)
