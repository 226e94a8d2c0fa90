"""How a graph is called: the way from a function's arguments to a program's inputs, and back."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fnad.backends.placement import copied
from fnad.backends.registry import is_on_device
from fnad.core import trees
from fnad.core.errors import ArgumentError, DtypeError, ShapeError
from fnad.core.source import warn_at_user_line
from fnad.core.tracing import Tracer
from fnad.core.tree_paths import expression, leaf_names, summary
from fnad.core.trees import Tree
from fnad.core.types import ArrayType, Value, is_float, type_of
from fnad.numpy.handles.array import WEAK
from fnad.numpy.handles.convert import kind_of, order_of
from fnad.numpy.handles.layout import UNKNOWN
from fnad.primitives.logic import cast
from fnad.storage.outlines import StructureMismatchError, matching_positions, same_static
from fnad.transforms.boundary import Function, incoming, is_array_like
from fnad.transforms.signatures import Dynamic, Fixed, Signature

_RETRACE = "A graph is fixed to what it was traced with: trace the function again for others."


@dataclass(frozen=True)
class Argument:
    """One argument of the traced call. Its dynamic leaves are inputs of the program."""

    name: str
    signature: Signature
    keyword_only: bool

    @property
    def input_names(self) -> list[str]:
        return dynamic_names(self.signature, self.name)

    def values(self, tree: Tree) -> list[Value]:
        """The inputs that `tree` gives. It raises if `tree` does not match the trace."""
        structure, expected = self.signature
        leaves = self._leaves_in_traced_order(tree)
        values = []
        for leaf, traced, name in zip(leaves, expected, leaf_names(structure, self.name)):
            if isinstance(traced, Dynamic):
                values.append(_input(leaf, traced.type, name))
                if traced.form.order not in (UNKNOWN, order_of(leaf)):
                    _warn_of_difference(
                        f"`{name}` in another layout in memory", "np.copy(x, order)"
                    )
            elif not same_static(leaf, traced.value):
                problem = f"The graph needs {traced.value!r} as `{name}`, but got {leaf!r}."
                raise ArgumentError(f"{problem} {_RETRACE}")
        return values

    def _leaves_in_traced_order(self, tree: Tree) -> list[Any]:
        leaves, given = trees.flatten_in_order(tree)
        try:
            positions = list(matching_positions(given, self.signature.structure))
        except StructureMismatchError as mismatch:
            raise ArgumentError(
                f"The graph was traced with {summary(mismatch.stored)} as"
                f" `{expression(self.name, mismatch.path)}`, but got {summary(mismatch.given)}."
                " Pass the same structure, or trace the function again."
            ) from None
        if positions != sorted(positions):
            _warn_of_difference(f"the keys of `{self.name}` in another order", "that order")
        return [leaves[i] for i in positions]


def _warn_of_difference(what: str, cure: str) -> None:
    message = (
        f"The graph was traced with {what}, and goes by what it saw. If the function depends on"
        f" that, this is not its result. Use {cure}, or trace the function again."
    )
    warn_at_user_line(message)


def _input(leaf: Any, expected: ArrayType, name: str) -> Value:
    def problem(found: object) -> str:
        return f"The graph needs {expected} as `{name}`, but got {found}."

    if not is_array_like(leaf):
        raise ArgumentError(f"{problem(repr(leaf))} {_RETRACE}")
    value = incoming(leaf)
    found = type_of(value)
    if found.shape != expected.shape:
        raise ShapeError(f"{problem(found)} {_RETRACE} To map it over an axis, use fnad.vmap.")
    if found.dtype == expected.dtype:
        return value
    # As in NumPy, a Python number adopts a dtype of its own kind or of a higher one.
    target = np.float64 if is_float(expected.dtype) else expected.dtype
    if kind_of(leaf) is not WEAK or not np.can_cast(found.dtype, target, "same_kind"):
        raise DtypeError(f"{problem(found)} Convert it with .astype, or trace the function again.")
    return cast(value, expected.dtype) if isinstance(value, Tracer) else expected.dtype.type(value)


def dynamic_names(signature: Signature, name: str) -> list[str]:
    names = leaf_names(signature.structure, name)
    return [text for text, leaf in zip(names, signature.leaves) if not isinstance(leaf, Fixed)]


@dataclass(frozen=True)
class Interface:
    """A graph's arguments and results. `trainable` is an argument's position, or several."""

    name: str
    arguments: tuple[Argument, ...]
    results: Signature
    trainable: int | tuple[int, ...]

    @property
    def signature(self) -> inspect.Signature:
        return inspect.Signature(list(map(_parameter, self.arguments)))

    def values(self, args: Sequence[Tree], kwargs: Mapping[str, Tree]) -> list[Value]:
        """The program's inputs for a call."""
        named = [argument.name for argument in self.arguments[len(args) :]]
        positional = sum(not argument.keyword_only for argument in self.arguments)
        if len(args) > positional or set(named) != set(kwargs):
            expected = [f"{a.name}=" if a.keyword_only else a.name for a in self.arguments]
            raise ArgumentError(
                f"The graph takes the arguments that it was traced with, {self.name}"
                f"({', '.join(expected)}), but got {len(args)} by position"
                + (f" and {', '.join(kwargs)} by name." if kwargs else ".")
            )
        given = zip(self.arguments, [*args, *map(kwargs.__getitem__, named)])
        return [value for argument, tree in given for value in argument.values(tree)]

    @property
    def trainable_arguments(self) -> list[Argument]:
        positions = (self.trainable,) if isinstance(self.trainable, int) else self.trainable
        return [self.arguments[i] for i in positions]

    def parameter_values(self, parameters: Tree) -> list[list[Value]]:
        """The inputs that `parameters` gives for each trainable argument."""
        arguments = self.trainable_arguments
        given = (parameters,) if isinstance(self.trainable, int) else parameters
        if not isinstance(given, tuple | list) or len(given) != len(arguments):
            raise ArgumentError(
                f"The graph was traced with trainable_argnums={self.trainable}, so its parameters"
                f" are a tuple of {len(arguments)} arguments."
            )
        return [argument.values(tree) for argument, tree in zip(arguments, given)]

    def parameters_from(self, values: Sequence[Sequence[Value]]) -> Tree:
        """The inverse of `parameter_values`, with copies of the arrays."""
        filled = tuple(
            argument.signature.fill(list(map(_kept, inputs, argument.signature.dynamic)))
            for argument, inputs in zip(self.trainable_arguments, values)
        )
        return filled[0] if isinstance(self.trainable, int) else filled


def _kept(value: Value, leaf: Dynamic) -> Any:
    if isinstance(value, Tracer):
        raise ArgumentError(
            f"A graph cannot keep a traced value as a parameter: {value.describe()}."
            " Pass it in the call instead, as in graph(parameters, ...)."
        )
    if leaf.form.kind is WEAK:
        return value.item()
    return copied(value) if value.shape or is_on_device(value) else value[()]


def _parameter(argument: Argument) -> inspect.Parameter:
    kinds = inspect.Parameter
    kind = kinds.KEYWORD_ONLY if argument.keyword_only else kinds.POSITIONAL_OR_KEYWORD
    return inspect.Parameter(argument.name, kind)


def bind(
    function: Function, args: Sequence[Tree], kwargs: Mapping[str, Tree]
) -> tuple[dict[str, Tree], dict[str, Tree]]:
    """The arguments of a call by name: those that can go by position, and the others."""
    try:
        signature = inspect.signature(function)
        bound = signature.bind(*args, **kwargs)
    except (TypeError, ValueError):  # A wrong call raises its own error when it is traced.
        names = []
    else:
        args, kwargs = bound.args, bound.kwargs
        names = [p.name for p in signature.parameters.values() if p.kind < p.VAR_POSITIONAL]
    for position in range(len(names), len(args)):
        name = f"arg{position}"
        while name in names or name in kwargs:
            name += "_"
        names.append(name)
    return dict(zip(names, args)), dict(kwargs)
