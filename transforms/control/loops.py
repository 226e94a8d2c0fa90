"""`scan`, `while_loop`, `fori_loop` and `map`.

A body is traced once and compiled. Outside jit, one that needs its values runs as a Python loop.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from fnad.core.errors import (
    ArgumentError,
    MutationError,
    ShapeError,
    TracedValueError,
    UnsupportedError,
)
from fnad.core.lengths import Length, may_equal, value_of
from fnad.core.program import split
from fnad.core.tracing import context
from fnad.core.trees import Tree
from fnad.core.types import BOOL, INDEX, ArrayType, Value
from fnad.numpy.handles.array import ARRAY, SCALAR, WEAK
from fnad.numpy.handles.convert import concrete, promotion_kind
from fnad.numpy.handles.layout import unknown_unless_flat
from fnad.primitives import control
from fnad.primitives.integers import Integer, folded, steps_between
from fnad.primitives.logic import cast, common_dtype, require
from fnad.transforms.batching.vmap import vmap
from fnad.transforms.boundary import Form, Function, natural_form, outgoing, require_callable
from fnad.transforms.control.bodies import Layout, run_body, scalar, take_apart, trace_body, unify
from fnad.transforms.control.lost_effects import warning_of_lost_effects
from fnad.transforms.control.steps import Filled, TracedLoop, run_step
from fnad.transforms.frontend.runtime.calls import invoke
from fnad.transforms.signatures import Dynamic
from fnad.transforms.tracebacks import entry_point

Result = TypeVar("Result")


def _carry_of(init: Tree, name: str) -> Filled:
    layout, values = take_apart(init, "carry", name)
    return layout._replace(writable=True), values


def _traced_or_in_python(
    traced: Callable[[], Result], in_python: Callable[[], Result] | None
) -> Result:
    try:
        return traced()
    except (TracedValueError, MutationError, UnsupportedError):  # These may be for want of a shape.
        if context.trace.staged or in_python is None:
            raise
    return in_python()  # It runs outside the handler, so its errors are not chained to ours.


def _count(value: Any, what: str) -> int:
    number = operator.index(concrete(scalar(value, "iu", what), what))
    if number < 0:
        raise ArgumentError(f"{what} must not be negative, but got {number}.")
    return number


def _length(name: str, xs: Layout, length: int | None) -> int:
    for position, type_ in enumerate(xs.types):
        if not type_.shape:
            raise ShapeError(
                f"{name} goes along the first axis, but {xs.name(position)} is {type_}."
                " A list is a pytree: convert it with np.array."
            )
    lengths = [type_.shape[0] for type_ in xs.types]
    given = [] if length is None else [_count(length, f"The length of {name}")]
    if not lengths + given:
        raise ArgumentError(f"{name} needs xs to go along, or a length.")
    best = min(given + lengths)
    if not all(may_equal(best, n) for n in given + lengths):
        expected = f"length={length}" if given else "one length"
        raise ShapeError(f"{name} needs xs of {expected}, but their first axes are {lengths}.")
    return best


def _row(leaf: Dynamic) -> Dynamic:
    type_ = ArrayType(leaf.type.shape[1:], leaf.type.dtype)
    order = leaf.form.order and unknown_unless_flat(type_.shape)
    return Dynamic(type_, natural_form(type_)._replace(order=order))


def _scan_in_python(
    step: Function, name: str, carry: Filled, xs: Filled, length: int, reverse: bool
) -> tuple[Filled, Filled]:
    problem, sides = f"Each step of {name} must give the same types", ("is {} in one", "{} later")
    steps: list[list[Value]] = [[]] * length
    layout = None
    for position in range(length)[:: -1 if reverse else 1]:
        rows = control.rows_at(xs[1], position)
        carry, (found, steps[position]) = run_step(step, name, carry, (xs[0], rows))
        layout = unify(layout or found, found, problem, sides)
    assert layout
    return carry, (layout, control.stack_rows([layout.cast(ys) for ys in steps]))


def _scan(
    step: Function,
    name: str,
    init: Tree,
    xs: Tree,
    length: int | None,
    *,
    reverse: bool = False,
    checkpoint: bool = False,
) -> tuple[Tree, Tree]:
    carry, (layout, arrays) = _carry_of(init, name), take_apart(xs, "xs", name)
    steps = _length(name, layout, length)
    rows = layout._replace(leaves=[_row(leaf) for leaf in layout.leaves]), arrays

    def traced() -> tuple[Filled, Filled]:
        loop = TracedLoop(lambda _, *args: step(*args), name, value_of(steps), carry, rows)
        return loop.run(reverse=reverse, checkpoint=checkpoint)

    in_python = lambda: _scan_in_python(step, name, carry, rows, steps, reverse)
    can_step = type(steps) is not Length and steps > 0
    (last, values), (ys, stacks) = _traced_or_in_python(traced, in_python if can_step else None)
    forms = [leaf.form for leaf in last.leaves] + [Form(ARRAY)] * len(stacks)
    values, stacks = split(outgoing(values + stacks, forms, carry[1] + arrays), len(values))
    return last.structure.unflatten(values), ys.structure.unflatten(stacks)


@entry_point
def scan(
    f: Function,
    init: Tree,
    xs: Tree = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
    *,
    checkpoint: bool = False,
) -> tuple[Tree, Tree]:
    """Run `carry, y = f(carry, x)` for each row of `xs`. Gives the last carry and the stacked `y`.

    The carry keeps its structure, shapes and dtypes, except that a Python number in `init` adopts
    the dtype that `f` gives it. It is `f`'s own copy, and may be written to. `length` is needed if
    `xs` is None. `reverse` goes from the last row to the first. `unroll` is accepted as in JAX, but
    the compiler decides. With `checkpoint`, reverse mode takes memory for about 3√n of the n steps,
    and runs each step once more.
    """
    require_callable(f, "scan")

    def step(carry: Tree, x: Tree) -> tuple[Tree, Tree]:
        result = invoke(f, carry, x)
        if not isinstance(result, tuple | list) or len(result) != 2:
            found = f"{len(result)} items" if isinstance(result, tuple | list) else "one"
            raise ArgumentError(
                f"scan needs a function that returns a pair (carry, y), but it returned {found}."
                " If there is no y, return (carry, None)."
            )
        return result[0], result[1]

    return _scan(step, "scan", init, xs, length, reverse=bool(reverse), checkpoint=checkpoint)


@entry_point
def map(f: Function, xs: Tree, *, batch_size: int | None = None) -> Tree:
    """Apply `f` to each row of `xs` in turn, or to `batch_size` at once, and stack the results."""
    require_callable(f, "map")
    if batch_size is not None:
        return vmap(f, chunk_size=batch_size or None)(xs)
    return _scan(lambda _, x: (None, invoke(f, x)), "map", None, xs, None)[1]


def _within_bound(goes_on: Any, steps: Any, max_steps: int | None) -> Value:
    if max_steps is None:
        return cast(goes_on, BOOL)
    message = f"while_loop did not finish within max_steps={max_steps}. Allow it more steps."
    return require(goes_on, ~goes_on | (steps < max_steps), error="StepLimitError", message=message)


@entry_point
def while_loop(
    cond_fun: Function,
    body_fun: Function,
    init_val: Tree,
    *,
    max_steps: int | None = None,
    checkpoint: bool = False,
) -> Tree:
    """Run `val = body_fun(val)` while `cond_fun(val)`, and give the last `val`.

    `val` and `checkpoint` are as the carry and `checkpoint` of `scan`. A loop that would take more
    than `max_steps` raises `StepLimitError`. Reverse mode stores only the steps that were taken.
    """
    name = "while_loop"
    require_callable(cond_fun, name)
    require_callable(body_fun, name)
    carry = _carry_of(init_val, name)
    bound = None if max_steps is None else min(_count(max_steps, "max_steps"), control.ENDLESS)
    test = lambda x: cast(scalar(invoke(cond_fun, x), "b", f"The condition of {name}"), BOOL)

    def traced() -> Filled:
        most = control.ENDLESS if bound is None else bound
        loop = TracedLoop(lambda _, x: (invoke(body_fun, x), None), name, most, carry)
        condition = trace_body(warning_of_lost_effects(test), name, loop.carry)

        def goes_on(steps: Value, *args: Value) -> Value:
            return _within_bound(condition.program(*args)[0], steps, bound)

        return loop.run_while(goes_on, condition.captured, checkpoint=checkpoint)

    def in_python() -> Filled:
        cure = "To be batched, the loop's body and condition must not need their values in Python."
        state, steps = carry, np.int64(0)
        while concrete(run_body(test, name, state)[1][0], f"The condition of {name}", cure):
            _within_bound(np.True_, steps, bound)
            state, steps = (
                run_step(lambda x: (invoke(body_fun, x), None), name, state)[0],
                steps + 1,
            )
        return state

    layout, values = _traced_or_in_python(traced, in_python)
    return layout.result(values, carry[1])


@entry_point
def fori_loop(
    lower: Any,
    upper: Any,
    body_fun: Function,
    init_val: Tree,
    *,
    unroll: int | bool | None = None,
    checkpoint: bool = False,
) -> Tree:
    """Run `val = body_fun(i, val)` for `i` in `range(lower, upper)`, and give the last `val`.

    The bounds may be traced. `val`, `unroll` and `checkpoint` are as in `scan`.
    """
    name = "fori_loop"
    require_callable(body_fun, name)
    start, stop = (
        folded(cast(scalar(x, "iu", "A bound of fori_loop"), INDEX)) for x in (lower, upper)
    )
    kinds = promotion_kind(lower), promotion_kind(upper)
    dtype = common_dtype(*kinds)
    dtype = dtype if dtype.kind in "iu" else INDEX
    kind = WEAK if all(each is int for each in kinds) else SCALAR
    carry, count = _carry_of(init_val, name), steps_between(start, stop)

    def step(index: Integer, val: Tree) -> tuple[Tree, None]:
        (i,) = outgoing([cast(cast(start + index, INDEX), dtype)], [Form(kind)])
        return invoke(body_fun, i, val), None

    def in_python() -> Filled:
        cure = "To be batched, the loop's body must not need its values in Python."
        state = carry
        for index in range(concrete(count, f"The bounds of {name}", cure)):
            state = run_step(lambda val: step(index, val), name, state)[0]  # noqa: B023
        return state

    traced = lambda: TracedLoop(step, name, count, carry).run(checkpoint=checkpoint)[0]
    layout, values = _traced_or_in_python(
        traced, None if type(count) is int and count <= 0 else in_python
    )
    return layout.result(values, carry[1])
