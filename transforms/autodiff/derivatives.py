"""`grad`, `vjp`, `jvp` and `linearize`: the two engines, for functions of pytrees."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fnad.backends.placement import derivative_of
from fnad.core import trees
from fnad.core.errors import ArgumentError, DtypeError, ShapeError
from fnad.core.tracing import context
from fnad.core.trees import Structure, Tree
from fnad.core.types import Value, is_float, is_inexact, type_of
from fnad.numpy.handles.array import Array
from fnad.numpy.handles.convert import is_traced, read
from fnad.primitives import shapes
from fnad.primitives.logic import cast
from fnad.transforms.autodiff.backward import backward
from fnad.transforms.autodiff.forward import ForwardTrace, LinearizeTrace, push_forward
from fnad.transforms.autodiff.recording import ReverseTrace
from fnad.transforms.boundary import (
    Function,
    argument,
    call_user,
    form_of,
    guard_arrays,
    incoming,
    is_array_like,
    outgoing,
    require_callable,
    result_values,
    transform,
)
from fnad.transforms.tracebacks import entry_point

Argnums = int | Sequence[int]


def _positions(argnums: Any, count: int) -> list[Any]:
    try:
        numbers = list(map(operator.index, argnums if np.iterable(argnums) else [argnums]))
    except TypeError:
        raise ArgumentError(f"argnums must be an integer or a tuple of them: {argnums!r}") from None
    if not all(-count <= number < count for number in numbers):
        raise ArgumentError(
            f"argnums={argnums} does not fit a call with {count} positional arguments."
            " Pass the differentiated arguments by position."
        )
    if len({number % count for number in numbers}) != len(numbers):
        raise ArgumentError(f"argnums={argnums} names an argument twice.")
    return [number % count for number in numbers]


def select_arguments(
    fun: Function, argnums: Argnums, args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[Function, tuple[Tree, ...]]:
    """`fun` as a function of the arguments in `argnums` alone, and those arguments."""
    is_usual = type(argnums) is int and 0 <= argnums < len(args)
    positions: list[Any] = [argnums] if is_usual else _positions(argnums, len(args))

    def of_selected(*selected: Tree) -> Any:
        if len(args) == len(selected) == 1 and not kwargs:
            return fun(*selected)
        given = dict(zip(positions, selected))
        full = [given[i] if i in given else guard_arrays(arg) for i, arg in enumerate(args)]
        return fun(*full, **(guard_arrays(kwargs) if kwargs else kwargs))

    return of_selected, tuple(map(args.__getitem__, positions))


def primal_values(leaves: Sequence[Any], name: str, convert: Callable[[Any], Value]) -> list[Value]:
    for leaf in leaves:
        if not is_array_like(leaf):
            raise DtypeError(
                f"{name} differentiates pytrees of arrays, but got a {type(leaf).__name__}."
                " Leave it out of argnums, or register it with fnad.tree.register_dataclass."
            )
    return list(map(convert, leaves))


def require_inexact(values: Sequence[Value], name: str) -> None:
    for value in values:
        if not is_inexact(value.dtype):
            raise DtypeError(
                f"{name} needs floating-point or complex inputs, but got {type_of(value)}."
                " Write 1.0 for 1, or convert with .astype(float)."
            )


def _separate_aux(result: Any, has_aux: bool, name: str) -> tuple[Tree, Tree]:
    if not has_aux:
        return result, None
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise ArgumentError(f"With has_aux=True, {name} needs a function that returns a pair.")
    return result[0], result[1]


class _Aux:
    """Auxiliary results, which leave a trace with their primal values."""

    def __init__(self, tree: Tree, trace: ReverseTrace | ForwardTrace) -> None:
        self._leaves, self._structure = trees.flatten_in_order(tree)
        arrays = {i: leaf for i, leaf in enumerate(self._leaves) if isinstance(leaf, Array)}
        self._values = {i: trace.split(read(leaf))[0] for i, leaf in arrays.items()}

    def result(self) -> Tree:
        values = list(self._values.values())
        for i, leaf in zip(self._values, outgoing(values, held=values)):
            self._leaves[i] = leaf
        return self._structure.unflatten(self._leaves)


@dataclass
class Recording:
    """One run of a function on a tape."""

    trace: ReverseTrace
    inputs: list[Value]
    input_slots: list[int]
    input_structure: Structure
    outputs: list[Value]
    output_slots: list[int]
    output_structure: Structure
    aux: _Aux | None

    def result(self) -> Tree:
        """The function's result, which must not share memory with what the tape holds."""
        return self.output_structure.unflatten(outgoing(self.outputs, held=self.outputs))

    def with_aux(self, *results: Any) -> tuple[Any, ...]:
        return (*results, self.aux.result()) if self.aux else results

    def pull_back(self, seeds: Sequence[Value]) -> tuple[Tree, ...]:
        """The cotangents of the inputs: None for those that are not inexact."""
        found = backward(self.trace.tape, zip(self.output_slots, seeds), self.input_slots)
        dense = itertools.compress(zip(self.inputs, found), self.input_slots)
        leaves = outgoing(itertools.starmap(derivative_of, dense), held=seeds)
        if 0 in self.input_slots:
            results = iter(leaves)
            leaves = [next(results) if slot else None for slot in self.input_slots]
        return self.input_structure.unflatten(leaves)  # type: ignore[return-value]


def record(
    trace: ReverseTrace,
    fun: Function,
    primals: tuple[Tree, ...],
    has_aux: bool,
    allow_int: bool = True,
) -> Recording:
    leaves, structure = trees.flatten(primals)
    inputs = primal_values(leaves, trace.name, read)
    handles, slots, outputs, out_slots = [], [], [], []
    with trace:
        for leaf, x in zip(leaves, inputs):
            if is_inexact(x.dtype):
                x = trace.new_input(x)
                slots.append(x.slot)
            elif allow_int:
                slots.append(0)
            else:
                require_inexact([x], trace.name)
            handles.append(argument(x, form_of(leaf)))
        result = call_user(fun, *structure.unflatten(handles))
        result, aux = _separate_aux(result, has_aux, trace.name)
        is_leaf = type(result) is Array
        results, out_structure = ([result], trees.LEAF) if is_leaf else trees.flatten(result)
        for value, slot in map(trace.split, result_values(results, trace.name)):
            outputs.append(value)
            out_slots.append(slot)
        aux = _Aux(aux, trace) if has_aux else None
    return Recording(trace, inputs, slots, structure, outputs, out_slots, out_structure, aux)


def derivative_values(
    tree: Tree, structure: Structure, models: Sequence[Value], role: str
) -> list[Value | None]:
    """Check tangents or cotangents against the values that they belong to. None is zero."""
    try:
        leaves = structure.flatten_up_to(tree)
    except ValueError:
        given = trees.flatten(tree)[1]
        raise ArgumentError(
            f"The {role}s have the structure {given}; expected {structure}."
        ) from None
    return [_derivative_value(leaf, model, role) for leaf, model in zip(leaves, models)]


def _derivative_value(leaf: Any, model: Value, role: str) -> Value | None:
    if leaf is None:
        return None
    value = read(leaf)
    mismatch = f"A {role} is {type_of(value)}, but belongs to a {type_of(model)}."
    if value.shape != model.shape:
        raise ShapeError(mismatch)
    if not is_inexact(model.dtype):
        if role == "tangent" and (is_traced(leaf) or value.any()):
            raise DtypeError(f"{mismatch} Make that a float, or pass None as its tangent.")
        return None
    if value.dtype.kind == "c" and model.dtype.kind != "c":
        raise DtypeError(f"{mismatch} It must be real.")
    return cast(value, model.dtype)


@entry_point
def vjp(fun: Function, *primals: Tree, has_aux: bool = False) -> tuple[Any, ...]:
    """Evaluate `fun(*primals)`, and return `(result, pullback)`.

    `pullback(cotangent)` multiplies a cotangent of the result by the Jacobian, and returns a tuple
    with one cotangent for each primal (None for integers). It can be called any number of times.
    With `has_aux`, `fun` returns `(result, aux)`, and `aux` comes third.
    """
    require_callable(fun, "vjp")
    run = record(ReverseTrace("vjp"), fun, primals, has_aux)

    @entry_point
    def pullback(cotangent: Tree) -> tuple[Tree, ...]:
        seeds = derivative_values(cotangent, run.output_structure, run.outputs, "cotangent")
        return run.pull_back(seeds)

    return run.with_aux(run.result(), pullback)


def _scalar_output(run: Recording, holomorphic: bool) -> Value:
    if not run.output_structure.is_leaf():
        raise DtypeError(
            f"grad needs a function that returns one scalar, but got {run.output_structure}."
            " To return more, use has_aux=True."
        )
    (out,) = run.outputs
    if out.shape:
        raise ArgumentError(
            f"grad needs a function that returns a scalar, but got {type_of(out)}."
            " Sum the result, or use fnad.jacrev or fnad.vjp."
        )
    if holomorphic and not all(x.dtype.kind == "c" for x in (out, *run.inputs)):
        raise DtypeError("With holomorphic=True, grad needs complex inputs and a complex result.")
    if not holomorphic and not is_float(out.dtype):
        cure = "Take its real part, or pass holomorphic=True." if out.dtype.kind == "c" else ""
        raise DtypeError(f"grad needs a real floating-point result, but got {out.dtype}. {cure}")
    return out


def _gradient(
    fun: Function, argnums: Argnums, has_aux: bool, holomorphic: bool, allow_int: bool
) -> Callable[[Sequence[Any], dict[str, Any]], tuple[Recording, Tree]]:
    is_several = np.iterable(argnums)

    def differentiate(args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Recording, Tree]:
        selected, primals = select_arguments(fun, argnums, args, kwargs)
        run = record(ReverseTrace("grad"), selected, primals, has_aux, allow_int)
        if context.trace.sees_arrays:
            run.result()  # `debug_nans` checks the value, even if only the gradient is returned.
        gradients = run.pull_back([_scalar_output(run, holomorphic).dtype.type(1)])
        return run, gradients if is_several else gradients[0]

    return differentiate


@transform
def value_and_grad(
    fun: Function,
    argnums: Argnums = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Function:
    """Like `grad`, but gives `(value, gradient)`, or `((value, aux), gradient)` with `has_aux`."""
    differentiate = _gradient(fun, argnums, has_aux, holomorphic, allow_int)

    def call(*args: Any, **kwargs: Any) -> tuple[Any, Tree]:
        run, gradient = differentiate(args, kwargs)
        return run.with_aux(run.result()) if has_aux else run.result(), gradient

    return call


@transform
def grad(
    fun: Function,
    argnums: Argnums = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Function:
    """The gradient of `fun`, which returns a real scalar, in the arguments at `argnums`.

    The gradient has the structure, shapes and dtypes of its argument, and is a tuple if `argnums`
    is. For a complex argument it is d/dx - i d/dy. With `has_aux`, `fun` returns `(scalar, aux)`
    and the result is `(gradient, aux)`. `holomorphic` admits a complex result, and `allow_int`
    integer inputs, whose gradient is None.
    """
    differentiate = _gradient(fun, argnums, has_aux, holomorphic, allow_int)

    def call(*args: Any, **kwargs: Any) -> Tree:
        run, gradient = differentiate(args, kwargs)
        return run.with_aux(gradient) if has_aux else gradient

    return call


@entry_point
def jvp(
    fun: Function, primals: Sequence[Tree], tangents: Sequence[Tree], has_aux: bool = False
) -> tuple[Any, ...]:
    """Evaluate `fun(*primals)` and its derivative along `tangents`: `(result, its tangent)`.

    With `has_aux`, `fun` returns `(result, aux)`, and `aux` comes third.
    """
    require_callable(fun, "jvp")
    if not (isinstance(primals, tuple | list) and isinstance(tangents, tuple | list)):
        raise ArgumentError("jvp takes primals and tangents as tuples: jvp(f, (x,), (dx,)).")
    leaves, structure = trees.flatten(tuple(primals))
    inputs = primal_values(leaves, "jvp", incoming)
    directions = derivative_values(tuple(tangents), structure, inputs, "tangent")
    with ForwardTrace("jvp") as trace:
        tracers = map(trace.join, inputs, directions)
        args = structure.unflatten(map(argument, tracers, map(form_of, leaves)))
        result, aux = _separate_aux(call_user(fun, *args), has_aux, "jvp")
        results, out_structure = trees.flatten(result)
        pairs = list(map(trace.split, result_values(results, "jvp")))
        extras = [_Aux(aux, trace)] if has_aux else []
    values = [value for value, _ in pairs] + [derivative_of(value, t) for value, t in pairs]
    both = outgoing(values, held=inputs)
    halves = both[: len(pairs)], both[len(pairs) :]
    return (*map(out_structure.unflatten, halves), *[extra.result() for extra in extras])


@entry_point
def linearize(fun: Function, *primals: Tree, has_aux: bool = False) -> tuple[Any, ...]:
    """Evaluate `fun(*primals)` once, and return `(result, linear)`.

    `linear(*tangents)` gives the tangent that `jvp` would, without calling `fun` again. With
    `has_aux`, `fun` returns `(result, aux)`, and `aux` comes third.
    """
    require_callable(fun, "linearize")
    run = record(LinearizeTrace("linearize"), fun, primals, has_aux)

    @entry_point
    def linear(*tangents: Tree) -> Tree:
        given = derivative_values(tangents, run.input_structure, run.inputs, "tangent")
        found = push_forward(run.trace.tape, dict(zip(run.input_slots, given)))
        values = [derivative_of(y, found.get(s)) for s, y in zip(run.output_slots, run.outputs)]
        return run.output_structure.unflatten(outgoing(values))

    return run.with_aux(run.result(), linear)


def stop_gradient(x: Tree) -> Tree:
    """`x`, as a constant for every enclosing derivative."""
    leaves, structure = trees.flatten_in_order(x)
    for i, leaf in enumerate(leaves):
        if is_traced(leaf):
            (leaves[i],) = outgoing([shapes.stop_gradient(read(leaf))], [form_of(leaf)])
    return structure.unflatten(leaves)
