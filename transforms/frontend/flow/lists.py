"""Lists in which a `Run` stands for many items, and lists that are indexed by traced integers."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from fnad.core.errors import IndexingError
from fnad.core.lengths import value_of
from fnad.core.staging import form_of
from fnad.core.tracing import EVAL, Tracer, context, resume
from fnad.core.types import INDEX, Value
from fnad.numpy.handles.array import ARRAY, WEAK
from fnad.numpy.handles.convert import handle, read
from fnad.numpy.handles.known import expose
from fnad.primitives import control, regions
from fnad.primitives.integers import Integer, as_length, folded, position
from fnad.primitives.logic import cast, common_dtype
from fnad.primitives.shapes import move_axis, reshaped
from fnad.transforms.frontend.flow.building import Builder
from fnad.transforms.frontend.flow.freezing import Freezer
from fnad.transforms.frontend.flow.patterns import (
    Composite,
    Numeric,
    Pattern,
    Stacked,
    common_item,
    leaves_of,
    stacked_leaves,
    within,
)
from fnad.transforms.frontend.flow.values import Gap, Run, Stack
from fnad.transforms.frontend.state.session import Session
from fnad.transforms.frontend.state.structures import is_handle, replaced_within


def _is_run(element: Any) -> bool:
    return issubclass(type(element), Run)


def has_runs(session: Session, value: Any) -> bool:
    return id(value) in session.stacked and any(map(_is_run, value))


def length_of(elements: Sequence[Any]) -> Integer:
    runs = [each.count for each in elements if _is_run(each)]
    return folded(sum(runs, len(elements) - len(runs)))


def item_at(session: Session, elements: Sequence[Any], index: Integer) -> Any:
    """`items[index]`, or `NotImplemented` if that takes a stack and the items make none."""
    if type(index) is int:
        side = itertools.takewhile(
            lambda x: not _is_run(x), elements if index >= 0 else elements[::-1]
        )
        if max(index + 1, -index) <= len(list(side)):
            return elements[index]
    gaps = [i for i, each in enumerate(elements) if type(each) is Gap]
    if not gaps:
        stack = as_stack(session, elements)
        return NotImplemented if stack is None else row_of(session, stack, _checked(index, stack))
    gap, after = elements[gaps[-1]], elements[gaps[-1] + 1 :]
    is_from_end = type(index) is int and index < 0
    distance = -index if is_from_end else (form_of(length_of(elements)) - form_of(index)).constant
    if distance is not None and distance > 0:
        shortfall = distance - sum(max(form_of(x.count).low, 0) if _is_run(x) else 1 for x in after)
        if shortfall <= 0:
            return item_at(session, after, -distance)
        gap.shortfall = max(gap.shortfall, shortfall)
    raise gap.error()


def _checked(index: Integer, stack: Stack) -> Integer:
    if isinstance(index, Tracer) or isinstance(stack.count, Tracer):
        return folded(position(cast(index, INDEX), cast(stack.count, INDEX), axis=0))
    if not -stack.count <= index < stack.count:
        raise IndexingError("list index out of range")
    return index % stack.count


def as_stack(session: Session, elements: Sequence[Any]) -> Stack | None:
    """All the items as one stack, if they are alike."""
    if gap := next((each for each in elements if type(each) is Gap), None):
        raise gap.error()
    if len(elements) == 1 and type(elements[0]) is Stack:
        Freezer(session, None).value(elements[0])  # It raises if an item has been overwritten.
        return elements[0]
    freezer = Freezer(session, None, copies=True)
    if len(set(map(type, elements))) == 1 and type(elements[0]) in (int, float):
        first, numbers = common_item([freezer.value(elements[0])]), np.array(elements)
        if isinstance(first, Numeric) and numbers.dtype == first.type.dtype:
            return Stack(first, [numbers], len(elements))
    frozen = [freezer.value(each, (i,)) for i, each in enumerate(elements)]
    if not frozen or (item := common_item(frozen)) is None:
        return None
    count, *leaves = stacked_leaves(frozen, item)
    rows = as_length(folded(count))
    return Stack(item, [reshaped(x, (rows, *x.shape[1:])) for x in leaves], folded(count))


def is_of_numbers(pattern: Pattern) -> bool:
    """Whether its values are numbers or tuples of them, which cannot change."""
    return all(
        each.form.kind is not ARRAY
        if isinstance(each, Numeric)
        else isinstance(each, Composite)
        and issubclass(type(each.blank), type)
        and issubclass(each.blank, tuple)
        for each in within(pattern)
    )


def _rows(stack: Stack, index: Integer) -> list[Value]:
    is_known = not any(isinstance(x, Tracer) for x in (index, *stack.leaves))
    with resume(EVAL if is_known else context.trace):
        return control.rows_at(stack.leaves, index)


def row_of(session: Session, stack: Stack, index: Integer) -> Any:
    """One item. It is a copy, so it cannot be changed."""
    return Builder(session, _rows(stack, index), is_read_only=True).value(stack.pattern)


def with_item(session: Session, stack: Stack, index: Integer, value: Any) -> Stack | None:
    """`stack` with one item replaced, if `value` is like the others."""
    found = Freezer(session, None).value(value)
    rows = Stacked(stack.pattern, as_length(stack.count), [stack.count, *stack.leaves])
    if (item := common_item([rows, found])) is None or not is_of_numbers(item):
        return None
    index = _checked(index, stack)
    leaves = [
        regions.put_region(cast(x, row.dtype), row, (index, *regions.whole(x.shape[1:])))
        for x, row in zip(stack.leaves, leaves_of(found, item))
    ]
    return Stack(item, leaves, stack.count)


def sliced(session: Session, elements: Sequence[Any], start: Any, stop: Any, step: int) -> Any:
    """The elements for a slice of the items, or `NotImplemented` as for `item_at`."""
    if (
        type(start) is int
        and start < 0
        and (stop, step) == (None, 1)
        and Gap in map(type, elements)
    ):
        return [item_at(session, elements, index) for index in range(start, 0)]
    if (stack := as_stack(session, elements)) is None:
        return NotImplemented
    span = regions.sliced(as_length(stack.count), start, stop, step)
    leaves = [regions.take_region(x, (span, *regions.whole(x.shape[1:]))) for x in stack.leaves]
    return [Stack(stack.pattern, leaves, value_of(regions.as_span(span).length), stack.sentinel)]


def unstacked(session: Session, elements: Sequence[Any]) -> list[Any]:
    """The items one by one, which needs their number."""
    items = []
    for each in elements:
        if not _is_run(each):
            items.append(each)
        elif type(each) is Gap or isinstance(each.count, Tracer):
            raise each.error()
        else:
            items += items_of(session, each)
    return items


def items_of(session: Session, stack: Stack) -> list[Any]:
    if stack.sentinel is not None:
        read(stack.sentinel)
    pattern, first = stack.pattern, next(iter(stack.leaves), None)
    if isinstance(pattern, Numeric) and not pattern.type.shape and type(first) is np.ndarray:
        return list(first.tolist() if pattern.form.kind is WEAK else first)
    builders = (Builder(session, _rows(stack, i)) for i in range(operator.index(stack.count)))
    items = [builder.value(pattern) for builder in builders]
    if context.trace.scope.is_plain:
        replaced_within(items, lambda x: expose(x) if is_handle(x) else x, set())
    return items


def as_array(session: Session, elements: Sequence[Any]) -> Any:
    """What `numpy.array` makes of the items, without taking them one by one. None if it cannot."""
    if (stack := as_stack(session, elements)) is None:
        return None
    whole = _assembled(stack.pattern, iter(stack.leaves))
    return None if whole is None else handle(whole)


def _assembled(pattern: Pattern, leaves: Any) -> Value | None:
    if isinstance(pattern, Numeric):
        return next(leaves)  # type: ignore[no-any-return]
    is_sequence = isinstance(pattern, Composite) and isinstance(pattern.blank, type)
    if not (is_sequence and issubclass(pattern.blank, tuple | list) and pattern.parts):  # type: ignore[attr-defined]
        return None
    found: list[Any] = [_assembled(part, leaves) for part in pattern.parts.values()]  # type: ignore[attr-defined]
    if any(x is None or x.shape != found[0].shape for x in found):
        return None
    dtype = common_dtype(*[x.dtype for x in found])
    columns = [reshaped(cast(x, dtype), (1, *found[0].shape)) for x in found]
    return move_axis(regions.concatenated(columns, 0), 0, 1)
