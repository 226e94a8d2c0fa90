"""`scan`, `while_loop`, `fori_loop` and `map`.

A body is traced once and compiled. Outside jit, one that needs its values runs as a Python loop.
"""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import numpy as np

from fnad.core.errors import ArgumentError, ShapeError, TracedValueError
from fnad.core.program import Program, split
from fnad.core.tracing import Tracer, context
from fnad.core.trees import Tree
from fnad.core.types import BOOL, INDEX, ArrayType, Value
from fnad.numpy.handles.array import ARRAY, SCALAR, WEAK
from fnad.numpy.handles.convert import concrete, handle, promotion_kind
from fnad.numpy.handles.layout import unknown_unless_flat
from fnad.primitives import control
from fnad.primitives.logic import cast, common_dtype, require
from fnad.transforms.batching.vmap import vmap
from fnad.transforms.boundary import Form, Function, natural_form, outgoing, require_callable
from fnad.transforms.control.bodies import (
    Body,
    Layout,
    bind,
    run_body,
    scalar,
    share_captured,
    take_apart,
    trace_body,
    unify,
)
from fnad.transforms.control.programs import build
from fnad.transforms.signatures import Dynamic
from fnad.transforms.tracebacks import entry_point

# A layout, and values for its leaves.
Filled = tuple[Layout, list[Value]]


def _carry_of(init: Tree, name: str) -> Filled:
    layout, values = take_apart(init, "carry", name)
    return layout._replace(writable=True), values


def _parts(results: Layout) -> tuple[Layout, Layout]:
    """The layouts of the carry and the output that a step gives."""
    carry, ys = results.structure.children()
    first, rest = split(results.leaves, carry.num_leaves)
    return Layout(carry, first, "carry"), Layout(ys, rest, "output")


def _next_carry(carry: Layout, results: Layout, name: str) -> Layout:
    problem = f"The carry of {name} must keep its structure, shapes and dtypes"
    return unify(carry, _parts(results)[0], problem, ("goes in as {}", "comes out as {}"))


def _trace_step(step: Function, name: str, carry: Layout, *rest: Layout) -> tuple[Body, Layout]:
    """Trace a loop's body, and give the layout of its carry.

    A Python number in the carry adopts the dtype that the body gives it. That may change what the
    body computes, so it is traced again until the layout stays the same.
    """
    while True:
        body = trace_body(step, name, carry, *rest)
        earlier, carry = carry, _next_carry(carry, body.results, name)
        if carry.leaves == earlier.leaves:
            body.cast_results(carry.types + _parts(body.results)[1].types)
            return body, carry


def _run_step(step: Function, name: str, carry: Filled, *rest: Filled) -> tuple[Filled, Filled]:
    """The next carry and the output, from one direct call."""
    results, outs = run_body(step, name, carry, *rest)
    layout = _next_carry(carry[0], results, name)
    values, ys = split(outs, len(layout.leaves))
    return (layout, layout.cast(values)), (_parts(results)[1], ys)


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
    if len(set(lengths + given)) > 1:
        expected = f"length={length}" if given else "one length"
        raise ShapeError(f"{name} needs xs of {expected}, but their first axes are {lengths}.")
    return (lengths + given)[0]


def _row(leaf: Dynamic) -> Dynamic:
    type_ = ArrayType(leaf.type.shape[1:], leaf.type.dtype)
    order = leaf.form.order and unknown_unless_flat(type_.shape)
    return Dynamic(type_, natural_form(type_)._replace(order=order))


def _scan_traced(
    step: Function, name: str, carry: Filled, xs: Filled, length: int, reverse: bool
) -> tuple[Filled, Filled]:
    body, layout = _trace_step(step, name, carry[0], xs[0])
    outs = bind(
        control.scan,
        *body.captured,
        *layout.cast(carry[1]),
        *xs[1],
        body=body.program,
        length=length,
        reverse=reverse,
        n_consts=len(body.captured),
        n_carries=len(layout.leaves),
    )
    last, ys = split(outs, len(layout.leaves))
    return (layout, last), (_parts(body.results)[1], ys)


def _scan_in_python(
    step: Function, name: str, carry: Filled, xs: Filled, length: int, reverse: bool
) -> tuple[Filled, Filled]:
    problem, sides = f"Each step of {name} must give the same types", ("is {} in one", "{} later")
    steps: list[list[Value]] = [[]] * length
    layout = None
    for position in control.in_order(length, reverse):
        rows = control.rows_at(xs[1], position)
        carry, (found, steps[position]) = _run_step(step, name, carry, (xs[0], rows))
        layout = unify(layout or found, found, problem, sides)
    assert layout
    return carry, (layout, control.stack_rows([layout.cast(ys) for ys in steps]))


def _scan(
    step: Function, name: str, init: Tree, xs: Tree, length: int | None, reverse: bool = False
) -> tuple[Tree, Tree]:
    carry, (layout, arrays) = _carry_of(init, name), take_apart(xs, "xs", name)
    length = _length(name, layout, length)
    rows = layout._replace(leaves=[_row(leaf) for leaf in layout.leaves]), arrays
    try:
        found = _scan_traced(step, name, carry, rows, length, reverse)
    except TracedValueError:
        if context.trace.staged or not length:
            raise
        found = None  # The loop runs outside this handler, so its errors are not chained to ours.
    found = found or _scan_in_python(step, name, carry, rows, length, reverse)
    (last, values), (ys, stacks) = found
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
) -> tuple[Tree, Tree]:
    """Run `carry, y = f(carry, x)` for each row of `xs`. Gives the last carry and the stacked `y`.

    The carry keeps its structure, shapes and dtypes, except that a Python number in `init` adopts
    the dtype that `f` gives it. It is `f`'s own copy, and may be written to. `length` is needed if
    `xs` is None. `reverse` goes from the last row to the first. `unroll` is accepted as in JAX, but
    the compiler decides.
    """
    require_callable(f, "scan")

    def step(carry: Tree, x: Tree) -> tuple[Tree, Tree]:
        result = f(carry, x)
        if not isinstance(result, tuple | list) or len(result) != 2:
            found = f"{len(result)} items" if isinstance(result, tuple | list) else "one"
            raise ArgumentError(
                f"scan needs a function that returns a pair (carry, y), but it returned {found}."
                " If there is no y, return (carry, None)."
            )
        return result[0], result[1]

    return _scan(step, "scan", init, xs, length, bool(reverse))


@entry_point
def map(f: Function, xs: Tree, *, batch_size: int | None = None) -> Tree:
    """Apply `f` to each row of `xs` in turn, or to `batch_size` at once, and stack the results."""
    require_callable(f, "map")
    if batch_size is not None:
        return vmap(f, chunk_size=batch_size or None)(xs)
    return _scan(lambda _, x: (None, f(x)), "map", None, xs, None)[1]


def _within_bound(goes_on: Any, count: Any, max_steps: int) -> Value:
    message = f"while_loop did not finish within max_steps={max_steps}. Allow it more steps."
    return require(goes_on, ~goes_on | (count < max_steps), error="StepLimitError", message=message)


def _bounded(cond: Program, body: Program, max_steps: int) -> tuple[Program, Program]:
    """The same loop, with a last carry that counts its steps."""
    types = [*body.input_types, ArrayType((), INDEX)]
    test = lambda *args: [_within_bound(cond(*args[:-1])[0], args[-1], max_steps)]
    step = lambda *args: [*body(*args[:-1]), args[-1] + 1]
    return build(test, types), build(step, types)


def _while_traced(test: Function, step: Function, name: str, carry: Filled, **bound: int) -> Filled:
    traced, layout = _trace_step(step, name, carry[0])
    (cond, body), consts = share_captured([trace_body(test, name, layout), traced])
    operands = consts + layout.cast(carry[1])
    if bound:
        cond, body = _bounded(cond, body, **bound)
        operands.append(cast(0, INDEX))
    outs = bind(control.while_loop, *operands, cond=cond, body=body, n_consts=len(consts), **bound)
    return layout, outs[: len(layout.leaves)]


def _while_in_python(
    test: Function, step: Function, name: str, carry: Filled, **bound: int
) -> Filled:
    cure = "To be batched, the loop's body and condition must not need their values in Python."
    count = np.int64(0)
    while concrete(run_body(test, name, carry)[1][0], f"The condition of {name}", cure):
        if bound:
            _within_bound(np.True_, count, **bound)
        carry, count = _run_step(step, name, carry)[0], count + 1
    return carry


def _while(
    cond_fun: Function, body_fun: Function, name: str, init: Tree, max_steps: int | None = None
) -> Tree:
    carry = _carry_of(init, name)
    bound = {} if max_steps is None else {"max_steps": _count(max_steps, "max_steps")}
    test = lambda x: cast(scalar(cond_fun(x), "b", f"The condition of {name}"), BOOL)
    step = lambda x: (body_fun(x), None)
    try:
        found = _while_traced(test, step, name, carry, **bound)
    except TracedValueError:
        if context.trace.staged:
            raise
        found = None
    layout, values = found or _while_in_python(test, step, name, carry, **bound)
    return layout.result(values, carry[1])


@entry_point
def while_loop(
    cond_fun: Function, body_fun: Function, init_val: Tree, *, max_steps: int | None = None
) -> Tree:
    """Run `val = body_fun(val)` while `cond_fun(val)`, and give the last `val`.

    `val` follows the rules of `scan`'s carry. A loop that would take more than `max_steps` raises
    `StepLimitError`. Reverse mode needs `max_steps` under jit, where it stores that many steps.
    """
    require_callable(cond_fun, "while_loop")
    require_callable(body_fun, "while_loop")
    return _while(cond_fun, body_fun, "while_loop", init_val, max_steps)


class Counted(NamedTuple):
    """The carry of a `fori_loop`."""

    i: Any
    val: Tree


@entry_point
def fori_loop(
    lower: Any, upper: Any, body_fun: Function, init_val: Tree, *, unroll: int | bool | None = None
) -> Tree:
    """Run `val = body_fun(i, val)` for `i` in `range(lower, upper)`, and give the last `val`.

    With known bounds this is a `scan`, and otherwise a `while_loop`. `unroll` is as in `scan`.
    """
    require_callable(body_fun, "fori_loop")
    start, stop = (scalar(x, "iu", "A bound of fori_loop") for x in (lower, upper))
    kinds = promotion_kind(lower), promotion_kind(upper)
    dtype = common_dtype(*kinds)
    kind = WEAK if all(kind is int for kind in kinds) else SCALAR
    init = Counted(handle(cast(start, dtype if dtype.kind in "iu" else INDEX), kind), init_val)
    step: Function = lambda state: Counted(state.i + 1, body_fun(*state))
    if isinstance(start, Tracer) or isinstance(stop, Tracer):
        return _while(lambda state: state.i < upper, step, "fori_loop", init).val
    length = max(int(stop) - int(start), 0)
    return _scan(lambda state, _: (step(state), None), "fori_loop", init, None, length)[0].val
