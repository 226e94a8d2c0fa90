"""Splits a pytree into its arrays and its signature: all else that a function could tell of it."""

from __future__ import annotations

import enum
import inspect
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fnad.core import trees
from fnad.core.errors import ArgumentError
from fnad.core.program import Program, split
from fnad.core.trees import Structure, Tree
from fnad.core.types import ArrayType, Value, type_of
from fnad.transforms.boundary import (
    Form,
    Function,
    form_of,
    incoming,
    is_array_like,
    leaf_name,
    not_an_array,
)
from fnad.transforms.objects import Identity, with_labels_opened


class Dynamic(NamedTuple):
    """A leaf that is an input or output of a program."""

    type: ArrayType
    form: Form


class Fixed:
    """A leaf whose value is built into a program, such as a string or a static argument."""

    def __init__(self, value: Any) -> None:
        self.value = value
        self._key = trees.exact_key(value)

    @staticmethod
    def by_identity(value: Any) -> Fixed:
        """For an object that is not compared by `==`, as what is read of it has guards."""
        leaf = Fixed(None)
        leaf.value, leaf._key = value, Identity(value)
        return leaf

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

    @property
    def static_values(self) -> list[Any]:
        """The objects that a function gets as they are, and that a trace of it may depend on."""
        fixed = [leaf.value for leaf in self.leaves if isinstance(leaf, Fixed)]
        parts = trees.static_parts(self.structure)
        return fixed + [part.value if type(part) is Identity else part for part in parts]

    def dynamic_among(self, tree: Tree) -> list[Any]:
        """The dynamic leaves of the pytree that this describes."""
        pairs = zip(trees.flatten_in_order(tree)[0], self.leaves)
        return [leaf for leaf, kind in pairs if isinstance(kind, Dynamic)]

    def fill(self, arrays: Sequence[Any]) -> Tree:
        """The pytree, with `arrays` in the places of the dynamic leaves."""
        given = iter(arrays)
        leaves = [leaf.value if isinstance(leaf, Fixed) else next(given) for leaf in self.leaves]
        return self.structure.unflatten(leaves)


def by_argument(call: Signature) -> list[Signature]:
    """The signature of each argument, from that of a pair `(args, kwargs)`."""
    structures = [each for group in call.structure.children() for each in group.children()]
    leaves = split(call.leaves, *[each.num_leaves for each in structures])
    return [Signature(structure, tuple(own)) for structure, own in zip(structures, leaves)]


def _is_static(leaf: Any) -> bool:
    kinds = bool | str | bytes | enum.Enum | np.dtype | type
    return issubclass(type(leaf), kinds) or (callable(leaf) and isinstance(leaf, Hashable))


def describe(tree: Tree, name: str, convert: Any = incoming) -> tuple[Signature, list[Value]]:
    """Split a pytree into its signature and the values of its dynamic leaves."""
    return describe_leaves(*trees.flatten_in_order(with_labels_opened(tree)), name, convert)


def describe_leaves(
    leaves: Sequence[Any],
    structure: Structure,
    name: str,
    convert: Any = incoming,
    role: str = "result",
) -> tuple[Signature, list[Value]]:
    described: list[Dynamic | Fixed] = []
    values = []
    for position, leaf in enumerate(leaves):
        if type(leaf) is Fixed:
            described.append(leaf)
        elif type(leaf) is not np.ndarray and _is_static(leaf):
            described.append(Fixed(leaf))
        elif is_array_like(leaf):
            values.append(convert(leaf))
            described.append(Dynamic(type_of(values[-1]).declared, form_of(leaf)))
        else:
            called = leaf_name(structure, position, role).replace("call[0]", "args", 1)
            called = called.replace("call[1]", "kwargs", 1)
            raise ArgumentError(not_an_array(leaf, called, f"{name} passes arrays in and out"))
    return Signature(structure, tuple(described)), values


@dataclass
class Staged:
    """A traced function. Its program takes `captured`, then the dynamic leaves of the arguments."""

    program: Program
    captured: list[Value]
    results: Signature


def parameter_names(function: Function) -> list[str]:
    """The names of the parameters that can be given by position."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
