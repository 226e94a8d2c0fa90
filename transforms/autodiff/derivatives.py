"""`grad`, `value_and_grad`, `vjp`, `jvp` and `stop_gradient`, as users call them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVarTuple

import numpy as np

from fnad.backends.placement import derivative_of
from fnad.core import trees
from fnad.core.errors import ArgumentError, DtypeError
from fnad.core.tracing import context
from fnad.core.trees import Tree
from fnad.core.types import Value, is_float, type_of
from fnad.numpy.handles.convert import is_traced, read
from fnad.primitives import shapes
from fnad.primitives.masks import ended, seeded
from fnad.transforms.autodiff.arguments import (
    Argnums,
    Aux,
    derivative_values,
    primal_values,
    select_arguments,
    separate_aux,
)
from fnad.transforms.autodiff.forward import ForwardTrace
from fnad.transforms.autodiff.recorded_calls import RecordedCall, record_call
from fnad.transforms.autodiff.recording import ReverseTrace
from fnad.transforms.boundary import (
    Function,
    form_of,
    incoming,
    outgoing,
    require_callable,
    result_values,
    transform,
)
from fnad.transforms.frontend.crossing import Crossing, result_of
from fnad.transforms.objects import Labelled, flatten_objects, is_inexact_number
from fnad.transforms.tracebacks import Arguments, Result, entry_point

Primals = TypeVarTuple("Primals")


@entry_point
def vjp(
    fun: Callable[[*Primals], Any], *primals: *Primals, has_aux: bool = False
) -> tuple[Any, ...]:
    """Evaluate `fun(*primals)`, and return `(result, pullback)`.

    `pullback(cotangent)` multiplies a cotangent of the result by the Jacobian, and returns a tuple
    with one cotangent for each primal (None for integers). It can be called any number of times.
    With `has_aux`, `fun` returns `(result, aux)`, and `aux` comes third.
    """
    require_callable(fun, "vjp")
    run = record_call(ReverseTrace("vjp"), partial(result_of, fun), primals, has_aux)

    @entry_point
    def pullback(cotangent: Tree) -> tuple[Tree, ...]:
        seeds = derivative_values(cotangent, run.output_structure, run.outputs, "cotangent")
        return run.pull_back(seeds)

    return run.with_aux(run.result(), pullback)


def _scalar_output(run: RecordedCall, holomorphic: bool) -> Value:
    is_labelled = run.output_structure.type is Labelled and len(run.outputs) == 1
    if not (run.output_structure.is_leaf() or is_labelled):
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
) -> Callable[[Sequence[Any], dict[str, Any]], tuple[RecordedCall, Tree]]:
    is_several = np.iterable(argnums)

    def differentiate(args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[RecordedCall, Tree]:
        selected, primals = select_arguments(fun, argnums, args, kwargs)
        run = record_call(ReverseTrace("grad"), selected, primals, has_aux, allow_int)
        if context.trace.scope.tracks_arrays:
            run.result()  # So that `debug_nans` sees a NaN in the value too, which `grad` drops.
        gradients = run.pull_back([_scalar_output(run, holomorphic).dtype.type(1)])
        return run, gradients if is_several else gradients[0]

    return differentiate


@transform
def value_and_grad(
    fun: Callable[Arguments, Result],
    argnums: Argnums = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Callable[Arguments, tuple[Result, Any]]:
    """Like `grad`, but gives `(value, gradient)`, or `((value, aux), gradient)` with `has_aux`."""
    differentiate = _gradient(fun, argnums, has_aux, holomorphic, allow_int)

    def call(*args: Any, **kwargs: Any) -> tuple[Any, Tree]:
        run, gradient = differentiate(args, kwargs)
        return run.with_aux(run.result()) if has_aux else run.result(), gradient

    return call


@transform
def grad(
    fun: Callable[Arguments, Any],
    argnums: Argnums = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Callable[Arguments, Any]:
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
    leaves, structure = flatten_objects(tuple(primals), is_inexact_number)
    inputs = primal_values(leaves, structure, "jvp", incoming)
    directions = list(map(seeded, derivative_values(tuple(tangents), structure, inputs, "tangent")))
    with ForwardTrace("jvp") as trace, Crossing(lambda value: trace.split(value)[0]) as crossing:
        args = crossing.copy_of(
            tuple(primals), structure, leaves, map(trace.join, inputs, directions)
        )
        result, aux = separate_aux(result_of(fun, *args), has_aux, "jvp")
        results, out_structure = flatten_objects(result)
        pairs = list(map(trace.split, result_values(results, out_structure, "jvp")))
        extras = [Aux(aux, trace)] if has_aux else []
    values = [value for value, _ in pairs] + [derivative_of(value, ended(t)) for value, t in pairs]
    both = outgoing(values, held=inputs)
    halves = both[: len(pairs)], both[len(pairs) :]
    found = (*map(out_structure.unflatten, halves), *[extra.result() for extra in extras])
    del result, results, aux
    crossing.deliver()
    return found


def stop_gradient(x: Tree) -> Tree:
    """`x`, as a constant for every enclosing derivative."""
    leaves, structure = trees.flatten_in_order(x)
    for i, leaf in enumerate(leaves):
        if is_traced(leaf):
            (leaves[i],) = outgoing([shapes.stop_gradient(read(leaf))], [form_of(leaf)])
    return structure.unflatten(leaves)
