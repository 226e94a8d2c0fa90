"""Traces a user's function of pytrees to a program."""

from __future__ import annotations

import enum
import inspect
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fnad.core import trees
from fnad.core.errors import ArgumentError
from fnad.core.program import Program
from fnad.core.staging import StagingTrace
from fnad.core.trees import Structure, Tree
from fnad.core.types import ArrayType, Value, type_of
from fnad.numpy.handles.convert import read
from fnad.transforms.boundary import (
    Form,
    Function,
    argument,
    call_user,
    form_of,
    incoming,
    is_array_like,
    require_callable,
)
from fnad.transforms.jit.frozen_draws import warning_of_frozen_draws
from fnad.transforms.jit.staleness import own_changes_forgiven
from fnad.transforms.tracebacks import entry_point


class Dynamic(NamedTuple):
    """A leaf that is an input or output of a program."""

    type: ArrayType
    form: Form


class Fixed:
    """A leaf that is part of the program itself."""

    def __init__(self, value: Any) -> None:
        self.value = value
        self._key = trees.exact_key(value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Fixed) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)


class Signature(NamedTuple):
    """A pytree without the data of its arrays. Equal signatures trace alike."""

    structure: Structure
    leaves: tuple[Dynamic | Fixed, ...]

    @property
    def dynamic(self) -> list[Dynamic]:
        return [leaf for leaf in self.leaves if isinstance(leaf, Dynamic)]

    def fill(self, arrays: Sequence[Any]) -> Tree:
        """The pytree, with `arrays` in the places of the dynamic leaves."""
        given = iter(arrays)
        leaves = [leaf.value if isinstance(leaf, Fixed) else next(given) for leaf in self.leaves]
        return self.structure.unflatten(leaves)


def _is_static(leaf: Any) -> bool:
    kinds = bool | str | bytes | enum.Enum | np.dtype | type
    return issubclass(type(leaf), kinds) or (callable(leaf) and isinstance(leaf, Hashable))


def describe(tree: Tree, name: str, convert: Any = incoming) -> tuple[Signature, list[Value]]:
    """Split a pytree into its signature and the values of its dynamic leaves."""
    leaves, structure = trees.flatten_in_order(tree)
    described: list[Dynamic | Fixed] = []
    values = []
    for leaf in leaves:
        if type(leaf) is Fixed:
            described.append(leaf)
        elif type(leaf) is not np.ndarray and _is_static(leaf):
            described.append(Fixed(leaf))
        elif is_array_like(leaf):
            values.append(convert(leaf))
            described.append(Dynamic(type_of(values[-1]), form_of(leaf)))
        else:
            raise ArgumentError(
                f"{name} cannot pass a {type(leaf).__name__} in or out. Register its class with"
                " fnad.tree.register_dataclass, or list the argument in static_argnums."
            )
    return Signature(structure, tuple(described)), values


@dataclass
class Staged:
    """A traced function. Its program takes `captured`, then the dynamic leaves of the arguments."""

    program: Program
    captured: list[Value]
    results: Signature


def stage_function(function: Function, arguments: Signature, name: str) -> Staged:
    """Trace `function`, given the signature of its `(args, kwargs)`."""
    static = [leaf.value for leaf in arguments.leaves if isinstance(leaf, Fixed)]
    with (
        own_changes_forgiven(function, *static),
        StagingTrace(name) as trace,
        warning_of_frozen_draws(name),
    ):
        inputs = [
            argument(trace.new_input(leaf.type, description), leaf.form)
            for leaf, description in zip(arguments.leaves, _descriptions(function, arguments))
            if isinstance(leaf, Dynamic)
        ]
        args, kwargs = arguments.fill(inputs)
        results, values = describe(call_user(function, *args, **kwargs), name, read)
        return Staged(*trace.finish(values), results)


def parameter_names(function: Function) -> list[str]:
    """The names of the parameters that can be given by position."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def _descriptions(function: Function, arguments: Signature) -> list[str]:
    names = dict(enumerate(parameter_names(function)))
    return [f"argument `{names.get(path[1], path[1])}`" for path in arguments.structure.paths()]


@entry_point
def eval_shape(fun: Function, *args: Any, **kwargs: Any) -> Tree:
    """The shapes and dtypes of `fun(*args, **kwargs)`, without computing it.

    Each array of the result is replaced by an object with `shape`, `dtype`, `ndim` and `size`.
    Such an object can stand for an argument too.
    """
    require_callable(fun, "eval_shape")
    convert = lambda leaf: leaf if isinstance(leaf, ArrayType) else incoming(leaf)
    arguments, _ = describe((args, kwargs), "eval_shape", convert)
    results = stage_function(fun, arguments, "eval_shape").results
    return results.fill([leaf.type for leaf in results.dynamic])
