"""Pytrees, through optree, and keys that tell apart values which merely compare equal."""

from __future__ import annotations

import dataclasses
import functools
import struct
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from types import MappingProxyType
from typing import Any, TypeAlias

import numpy as np
import optree

Tree: TypeAlias = Any
Structure: TypeAlias = optree.PyTreeSpec

NAMESPACE = "fnad"
LEAF = optree.treespec_leaf()
# A function may iterate over a dict, so dicts in different orders must not share a trace. This
# namespace keeps their order. In the other, keys are sorted, as in JAX.
_ORDERED_NAMESPACE = "fnad.ordered"
_keep_dict_order = optree.dict_insertion_ordered(True, namespace=_ORDERED_NAMESPACE)
_keep_dict_order.__enter__()

# How to build each registered class, by its module and name, for loading a file.
PUT_TOGETHER: dict[tuple[str, str], Callable[[Any, Any], Any]] = {}


def flatten(tree: Tree) -> tuple[list[Any], Structure]:
    return optree.tree_flatten(tree, namespace=NAMESPACE)


def flatten_in_order(tree: Tree) -> tuple[list[Any], Structure]:
    """Like `flatten`, but dicts that differ in order differ in structure."""
    return optree.tree_flatten(tree, namespace=_ORDERED_NAMESPACE)


def map_leaves(function: Callable[..., Any], tree: Tree, *rest: Tree) -> Tree:
    return optree.tree_map(function, tree, *rest, namespace=NAMESPACE)


def exact_key(value: Any) -> Hashable:
    """A key under which 1, 1.0 and True differ, as do 0.0 and -0.0, and NaN equals itself."""
    kind: Any = type(value)
    if kind is float or kind is complex:
        return kind, struct.pack("dd", value.real, value.imag)
    if issubclass(kind, np.generic):
        return kind, value.tobytes()
    if isinstance(value, tuple):
        return kind, tuple(map(exact_key, value))
    if kind.__name__ == "Decimal":
        return kind, str(value)
    if kind is range:
        return kind, value.start, value.stop, value.step
    if isinstance(value, frozenset):
        return kind, frozenset(map(exact_key, value))
    if dataclasses.is_dataclass(kind) and kind.__eq__ is not object.__eq__:
        compared = [getattr(value, f.name) for f in dataclasses.fields(kind) if f.compare]
        return value, tuple(map(exact_key, compared))
    return kind, value


def _nodes(structure: Structure) -> Iterator[Structure]:
    pending = [structure]
    while pending:
        yield (node := pending.pop())
        pending += node.children()


def unnamed_keys(structure: Structure) -> list[Hashable]:
    """The `exact_key` of each dict key that is no string, as optree takes 1 and 1.0 for equal."""
    dicts = (node for node in _nodes(structure) if node.type and issubclass(node.type, dict))
    return [exact_key(key) for node in dicts for key in node.entries() if type(key) is not str]


class Static:
    """The fixed part of a registered node, compared by its `exact_key`."""

    # Attributes that go along with it, such as a flag that was set on one instance.
    attributes: Mapping[str, Any] = MappingProxyType({})
    # Whether those count too, as they must where a function is traced once for each structure.
    is_exact = False

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        if not (isinstance(other, Static) and exact_key(self.value) == exact_key(other.value)):
            return False
        return not (self.is_exact and other.is_exact) or self._attribute_key == other._attribute_key

    @property
    def _attribute_key(self) -> dict[str, Hashable]:
        pairs = self.attributes.items()
        return {name: exact_key(x) if isinstance(x, Hashable) else id(x) for name, x in pairs}

    def __hash__(self) -> int:
        return hash(type(self.value))  # The value itself may be a list or a dict.

    def __repr__(self) -> str:
        return repr(self.value)


def static_of(structure: Structure) -> Any:
    """The fixed part of the root, if that is of a registered class."""
    if structure.kind is not optree.PyTreeKind.CUSTOM:
        return None
    root: Any = structure.one_level()
    data = root.walk([None] * structure.num_children, lambda kind, data, children: data)
    return data.value if isinstance(data, Static) else data


def static_parts(structure: Structure) -> list[Any]:
    """The fixed parts of all the nodes that have one."""
    return [part for part in map(static_of, _nodes(structure)) if part is not None]


def register_node(
    kind: type,
    take_apart: Callable[[Any], tuple[Iterable[Any], Any, Iterable[Any] | None]],
    put_together: Callable[[Any, Any], Any],
    *,
    is_stand_in: bool = False,
    attributes_of: Callable[[Any], dict[str, Any]] | None = None,
) -> None:
    """`take_apart` gives a node's children, its static part, and the children's names or None.

    What `attributes_of` gives is set again on the node that is put together.
    """

    def flatten_node(node: Any, is_exact: bool) -> Any:
        children, value, names = take_apart(node)
        static = Static(value)
        if attributes_of:
            static.attributes, static.is_exact = attributes_of(node), is_exact
        return children, static, names

    def unflatten_node(static: Any, children: Any) -> Any:
        node = put_together(static.value, children)
        for name, value in static.attributes.items():
            object.__setattr__(node, name, value)
        return node

    for namespace in (NAMESPACE, _ORDERED_NAMESPACE):
        flatten = functools.partial(flatten_node, is_exact=namespace == _ORDERED_NAMESPACE)
        optree.register_pytree_node(kind, flatten, unflatten_node, namespace=namespace)
    if not is_stand_in:
        PUT_TOGETHER[kind.__module__, kind.__name__] = put_together
