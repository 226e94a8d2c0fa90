"""Checks what users give to a derivative and get from their function: primals, tangents, aux."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from fnad.core import trees
from fnad.core.errors import ArgumentError, DtypeError, ShapeError
from fnad.core.tracing import Tracer
from fnad.core.tree_paths import first_misfit
from fnad.core.trees import Structure, Tree
from fnad.core.types import Value, is_inexact, type_of
from fnad.numpy.handles.array import Array
from fnad.numpy.handles.convert import read
from fnad.primitives.logic import cast
from fnad.transforms.autodiff.forward import ForwardTrace
from fnad.transforms.autodiff.recording import ReverseTrace
from fnad.transforms.boundary import Function, is_array_like, leaf_name, outgoing, require_arrays
from fnad.transforms.frontend.crossing import guard_arrays, result_of
from fnad.transforms.objects import is_inexact_number, leaves_up_to, opened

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
            return result_of(fun, *selected)
        given = dict(zip(positions, selected))
        full = [given[i] if i in given else guard_arrays(arg) for i, arg in enumerate(args)]
        return result_of(fun, *full, **(guard_arrays(kwargs) if kwargs else kwargs))

    return of_selected, tuple(map(args.__getitem__, positions))


def primal_values(
    leaves: Sequence[Any], structure: Structure, name: str, convert: Callable[[Any], Value]
) -> list[Value]:
    """The values of the leaves that the transform `name` is to differentiate."""
    if not all(map(is_array_like, leaves)):
        requirement = f"{name} differentiates pytrees of arrays"
        require_arrays(leaves, *_as_called(structure), requirement, DtypeError)
    return list(map(convert, leaves))


def _as_called(primals: Structure) -> tuple[Structure, str]:
    """The structure and role by which errors name the leaves of a tuple of arguments."""
    is_single = primals.type is tuple and primals.num_children == 1
    return (primals.child(0), "argument") if is_single else (primals, "arguments")


def require_inexact(values: Sequence[Value], structure: Structure, name: str) -> None:
    """Raise unless all the values can have derivatives."""
    for position, value in enumerate(values):
        if not is_inexact(value.dtype):
            called, role = _as_called(structure)
            cure = "Convert it with .astype(float)" if value.shape else "Write 1.0 for 1"
            other = ", or pass allow_int=True" if name == "grad" and len(values) > 1 else ""
            raise DtypeError(
                f"{name} needs floating-point or complex inputs, but got {type_of(value)} as"
                f" {leaf_name(called, position, role)}. {cure}{other}."
            )


def separate_aux(result: Any, has_aux: bool, name: str) -> tuple[Tree, Tree]:
    """What a function returned, as the result to differentiate and the auxiliary one."""
    if not has_aux:
        return result, None
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise ArgumentError(f"With has_aux=True, {name} needs a function that returns a pair.")
    return result[0], result[1]


def derivative_values(
    tree: Tree, structure: Structure, models: Sequence[Value], role: str
) -> list[Value | None]:
    """Check tangents or cotangents against the values that they belong to. None is zero."""
    try:
        leaves = leaves_up_to(structure, tree := opened(tree, is_inexact_number))
    except ValueError:
        misfit = first_misfit(structure, tree, f"{role}s")
        raise ArgumentError(
            f"The {role}s must have the structure of what they belong to, but {misfit}."
        ) from None
    called, name = _as_called(structure) if role == "tangent" else (structure, "result")
    return [
        _derivative_value(leaf, model, role, partial(leaf_name, called, position, name))
        for position, (leaf, model) in enumerate(zip(leaves, models))
    ]


def _derivative_value(leaf: Any, model: Value, role: str, name: Callable[[], str]) -> Value | None:
    if leaf is None:
        return None
    value = read(leaf)

    def mismatch() -> str:
        return f"A {role} is {type_of(value)}, but belongs to a {type_of(model)}, {name()}."

    if value.shape != model.shape:
        raise ShapeError(mismatch())
    if not is_inexact(model.dtype):
        if role == "tangent" and (isinstance(value, Tracer) or value.any()):
            raise DtypeError(f"{mismatch()} Make that a float, or pass None as its tangent.")
        return None
    if value.dtype.kind == "c" and model.dtype.kind != "c":
        raise DtypeError(f"{mismatch()} It must be real.")
    return cast(value, model.dtype)


class Aux:
    """An auxiliary result. It is returned beside a derivative, and is not differentiated itself."""

    def __init__(self, tree: Tree, trace: ReverseTrace | ForwardTrace) -> None:
        self._leaves, self._structure = trees.flatten_in_order(opened(tree))
        arrays = {i: leaf for i, leaf in enumerate(self._leaves) if isinstance(leaf, Array)}
        self._values = {i: trace.split(read(leaf))[0] for i, leaf in arrays.items()}

    def result(self) -> Tree:
        """The pytree as the caller gets it. Call this once the trace has ended."""
        values = list(self._values.values())
        for i, leaf in zip(self._values, outgoing(values, held=values)):
            self._leaves[i] = leaf
        return self._structure.unflatten(self._leaves)
