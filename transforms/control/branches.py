"""`cond` and `switch`."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from fnad.core import trees
from fnad.core.errors import ArgumentError, MutationError, ShapeError, TracedValueError
from fnad.core.tracing import Tracer, without_derivatives
from fnad.core.trees import Tree
from fnad.core.types import BOOL, INDEX, Value
from fnad.primitives import control
from fnad.primitives.arithmetic import maximum, minimum
from fnad.primitives.logic import cast
from fnad.transforms.aliasing import tie
from fnad.transforms.boundary import Function, is_array_like, require_callable
from fnad.transforms.control.bodies import (
    Layout,
    run_body,
    scalar,
    share_captured,
    take_apart,
    trace_body,
    unify,
)
from fnad.transforms.control.lost_effects import warning_of_lost_effects
from fnad.transforms.frontend.runtime.calls import invoke
from fnad.transforms.tracebacks import entry_point

_ABSENT: Any = object()


@entry_point
def cond(
    pred: Any, true_fun: Function, false_fun: Function, *operands: Tree, operand: Tree = _ABSENT
) -> Tree:
    """`true_fun(*operands) if pred else false_fun(*operands)`, for a `pred` that may be traced.

    Both must give the same structure, shapes and dtypes; a Python number adopts the other's dtype.
    The branch not taken neither raises nor affects a derivative, even under `vmap`.
    """
    value = without_derivatives(scalar(pred, "biuf", "The predicate of cond"))
    index = cast(cast(value, BOOL), INDEX) if isinstance(value, Tracer) else int(bool(value))
    branches = {"false_fun": false_fun, "true_fun": true_fun}
    return _choose("cond", index, branches, _operands(operands, operand))


@entry_point
def switch(
    index: Any, branches: Sequence[Function], *operands: Tree, operand: Tree = _ABSENT
) -> Tree:
    """`branches[index](*operands)`, with `index` clamped to their range. Otherwise like `cond`."""
    value, last = scalar(index, "biu", "The index of switch"), len(branches) - 1
    if last < 0:
        raise ArgumentError("switch needs at least one branch.")
    position: Value | int
    if isinstance(value, Tracer):
        if value.dtype == np.uint64:
            value = minimum(value, last)
        position = minimum(maximum(cast(value, INDEX), 0), last)
    else:
        position = min(max(int(value), 0), last)
    named = {f"branch {i}": branch for i, branch in enumerate(branches)}
    return _choose("switch", position, named, _operands(operands, operand))


def _operands(operands: tuple[Tree, ...], operand: Tree) -> tuple[Tree, ...]:
    if operand is _ABSENT:
        return operands
    if operands:
        raise ArgumentError("Give operands by position or as operand=, but not both.")
    return (operand,)


def _choose(name: str, index: Value | int, branches: dict[str, Function], operands: Tree) -> Tree:
    leaves, structure = trees.flatten(operands)
    places = [i for i, leaf in enumerate(leaves) if is_array_like(leaf)]
    layout, values = take_apart([leaves[i] for i in places], "operands", name)

    def on_arrays(branch: Function, arrays: list[Any]) -> Tree:
        given = dict(zip(places, arrays))
        return invoke(
            branch, *structure.unflatten(given.get(i, leaf) for i, leaf in enumerate(leaves))
        )

    for branch in branches.values():
        require_callable(branch, name)
    functions: dict[str, Function] = {
        label: functools.partial(on_arrays, f) for label, f in branches.items()
    }
    if isinstance(index, Tracer):
        results, result = _take_hidden(name, index, functions, layout, values)
    else:
        results, result = _take_known(name, list(functions)[int(index)], functions, layout, values)
    if len(found := trees.flatten(result)[0]) == len(results.leaves):
        tie(results.aliases, [*(leaves[i] for i in places), *found], name)
    return result


def _take_hidden(
    name: str, index: Value, functions: dict[str, Function], layout: Layout, values: list[Value]
) -> tuple[Layout, Tree]:
    bodies = [trace_body(warning_of_lost_effects(f), name, layout) for f in functions.values()]
    results = _common_layout(name, {label: body.results for label, body in zip(functions, bodies)})
    for body in bodies:
        body.cast_results(results.types)
    programs, captured = share_captured(bodies)
    return results, results.result(control.cond(index, *captured, *values, branches=programs))


def _take_known(
    name: str, taken: str, functions: dict[str, Function], layout: Layout, values: list[Value]
) -> tuple[Layout, Tree]:
    """Run one branch. The others are traced only for the types of their results."""
    layouts = {}
    for label, function in functions.items():
        if label == taken:
            layouts[label], outs = run_body(function, name, (layout, values))
            continue
        try:
            with np.errstate(all="ignore"):
                layouts[label] = trace_body(warning_of_lost_effects(function), name, layout).results
        except (ArgumentError, MutationError, ShapeError):
            raise
        except (ArithmeticError, LookupError, ValueError, TracedValueError):
            pass  # A branch may well fail on values for which it is not taken.
    results = _common_layout(name, layouts)._replace(aliases=layouts[taken].aliases)
    return results, results.result(results.cast(outs), values)


def _common_layout(name: str, layouts: dict[str, Layout]) -> Layout:
    (first, common), *others = layouts.items()
    for label, layout in others:
        sides = f"is {{}} in {first}", f"{{}} in {label}"
        common = unify(common, layout, f"The branches of {name} must give the same types", sides)
    return common
