"""The names of `jax.tree_util`: those of `fnad.tree`, paths, and more ways to register a class."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any, Self, TypeVar

from fnad import tree
from fnad.core import trees
from fnad.core.errors import ArgumentError
from fnad.core.tree_paths import (
    DictKey,
    FlattenedIndexKey,
    GetAttrKey,
    GivenKey,
    SequenceKey,
    keystr,
)
from fnad.tree import register_dataclass

__all__ = [
    "DictKey",
    "FlattenedIndexKey",
    "GetAttrKey",
    "Partial",
    "PyTreeDef",
    "SequenceKey",
    "keystr",
    "register_dataclass",
    "register_pytree_node",
    "register_pytree_node_class",
    "register_pytree_with_keys",
    "register_pytree_with_keys_class",
    "register_static",
    "tree_all",
    "tree_flatten",
    "tree_flatten_with_path",
    "tree_leaves",
    "tree_leaves_with_path",
    "tree_map",
    "tree_map_with_path",
    "tree_reduce",
    "tree_structure",
    "tree_transpose",
    "tree_unflatten",
]

PyTreeDef = trees.Structure

tree_all = tree.all
tree_flatten = tree.flatten
tree_flatten_with_path = tree.flatten_with_path
tree_leaves = tree.leaves
tree_leaves_with_path = tree.leaves_with_path
tree_map = tree.map
tree_map_with_path = tree.map_with_path
tree_reduce = tree.reduce
tree_structure = tree.structure
tree_transpose = tree.transpose
tree_unflatten = tree.unflatten

_Class = TypeVar("_Class", bound=type)
_Flatten = Callable[[Any], tuple[Iterable[Any], Any]]
_Unflatten = Callable[[Any, Any], Any]


def register_pytree_node(
    nodetype: type,
    flatten_func: _Flatten,
    unflatten_func: _Unflatten,
    flatten_with_keys_func: _Flatten | None = None,
) -> None:
    """As `fnad.tree.register_node`, or with the last argument, as `register_pytree_with_keys`."""
    if flatten_with_keys_func is None:
        tree.register_node(nodetype, flatten_func, unflatten_func)
    else:
        register_pytree_with_keys(nodetype, flatten_with_keys_func, unflatten_func)


def register_pytree_with_keys(
    nodetype: type,
    flatten_with_keys: _Flatten,
    unflatten_func: _Unflatten,
    flatten_func: _Flatten | None = None,
) -> None:
    """Make a class a pytree node whose children have names, in paths and in checkpoints.

    `flatten_with_keys(node)` returns `(pairs, static)`, with a pair `(key, child)` for each child.
    `flatten_func` is not used.
    """

    def take_apart(node: Any) -> tuple[list[Any], Any, list[GivenKey]]:
        pairs, static = flatten_with_keys(node)
        pairs = list(pairs)
        return [child for _, child in pairs], static, [GivenKey(key) for key, _ in pairs]

    trees.register_node(nodetype, take_apart, unflatten_func)


def register_pytree_node_class(cls: _Class) -> _Class:
    """A decorator for a class with `tree_flatten()` and the class method `tree_unflatten`."""
    tree.register_node(cls, _method(cls, "tree_flatten"), _method(cls, "tree_unflatten"))
    return cls


def register_pytree_with_keys_class(cls: _Class) -> _Class:
    """A decorator for a class with `tree_flatten_with_keys()` and `tree_unflatten`."""
    flatten, unflatten = _method(cls, "tree_flatten_with_keys"), _method(cls, "tree_unflatten")
    register_pytree_with_keys(cls, flatten, unflatten)
    return cls


def register_static(cls: _Class) -> _Class:
    """A decorator for a class whose objects have no leaves, and are part of the structure."""
    tree.register_node(cls, lambda node: ((), node), lambda node, _: node)
    return cls


def _method(cls: type, name: str) -> Any:
    if not hasattr(cls, name):
        raise ArgumentError(f"{cls!r} needs a method `{name}` to be registered in this way.")
    return getattr(cls, name)


class Partial(functools.partial[Any]):
    """A `functools.partial` that is a pytree: its arguments are traced, its function is static."""

    def __new__(cls, /, func: Callable[..., Any], *args: Any, **kw: Any) -> Self:
        self = super().__new__(cls, func)
        # functools would merge in the arguments of a `func` that is a partial. They stay static.
        self.__setstate__((func, args, kw, None))  # type: ignore[attr-defined]
        return self


tree.register_node(
    Partial,
    lambda partial: ((partial.args, partial.keywords), partial.func),
    lambda func, children: Partial(func, *children[0], **children[1]),
)
