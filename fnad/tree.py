"""Pytrees: arrays nested in tuples, lists, dicts, named tuples and registered classes.

None is an empty pytree, and a dict's leaves come in the order of its sorted keys.
"""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import optree

import fnad.numpy as np
from fnad.backends.registry import is_on_device
from fnad.core import trees
from fnad.core.errors import ArgumentError, ShapeError
from fnad.core.trees import NAMESPACE, Structure, Tree

__all__ = ["flatten", "leaves", "map", "ravel", "register_dataclass", "register_node", "unflatten"]

_Class = TypeVar("_Class", bound=type)
_IsLeaf = Callable[[Any], bool] | None


def map(f: Callable[..., Any], tree: Tree, *rest: Tree, is_leaf: _IsLeaf = None) -> Tree:
    """Apply `f` to each leaf of `tree`, together with the matching parts of `rest`."""
    return optree.tree_map(f, tree, *rest, is_leaf=is_leaf, namespace=NAMESPACE)


def flatten(tree: Tree, is_leaf: _IsLeaf = None) -> tuple[list[Any], Structure]:
    """The leaves of `tree`, and the structure that `unflatten` takes."""
    return optree.tree_flatten(tree, is_leaf, namespace=NAMESPACE)


def leaves(tree: Tree, is_leaf: _IsLeaf = None) -> list[Any]:
    """The leaves of `tree`."""
    return flatten(tree, is_leaf)[0]


def unflatten(treedef: Structure, leaves: Iterable[Any]) -> Tree:
    """The pytree with the structure `treedef` and these leaves."""
    return treedef.unflatten(leaves)


def _as_array(x: Any) -> Any:
    return x if is_on_device(x) else np.asarray(x)


def ravel(tree: Tree) -> tuple[Any, Callable[[Any], Tree]]:
    """All leaves as one vector, and the function that takes such a vector back to a pytree."""
    parts, structure = flatten(tree)
    parts = list(map(_as_array, parts))
    types = [(part.shape, part.dtype) for part in parts]
    bounds = list(itertools.accumulate((math.prod(shape) for shape, _ in types), initial=0))

    def unravel(vector: Any) -> Tree:
        if np.shape(vector) != (bounds[-1],):
            raise ShapeError(f"Expected a vector of length {bounds[-1]}, not {np.shape(vector)}.")
        pieces = [_as_array(vector)[start:stop] for start, stop in itertools.pairwise(bounds)]
        return structure.unflatten(
            (piece if dtype.kind == "c" else piece.real).astype(dtype).reshape(shape)[()]
            for piece, (shape, dtype) in zip(pieces, types)
        )

    return np.concatenate([part.ravel() for part in parts]) if parts else np.zeros(0), unravel


def register_node(
    nodetype: type,
    flatten_func: Callable[[Any], tuple[Iterable[Any], Any]],
    unflatten_func: Callable[[Any, Any], Any],
) -> None:
    """Make a class a pytree node.

    `flatten_func(node)` returns `(children, static)`, and `unflatten_func(static, children)`
    rebuilds the node. `static` is part of the structure, and so of jit's key.
    """
    trees.register_node(nodetype, flatten_func, unflatten_func)


def register_dataclass(
    nodetype: _Class,
    data_fields: Sequence[str] | None = None,
    meta_fields: Sequence[str] | None = None,
) -> _Class:
    """Make a dataclass a pytree node, and return it, so that this serves as a decorator.

    `data_fields` are its children, and `meta_fields` are part of its structure. By default the
    latter are those declared with `field(metadata={"static": True})`.
    """
    if not dataclasses.is_dataclass(nodetype):
        raise ArgumentError(f"{nodetype!r} is not a dataclass: use fnad.tree.register_node.")
    fields = dataclasses.fields(nodetype)
    names = [field.name for field in fields]
    if meta_fields is None:
        marked = [field.name for field in fields if field.metadata.get("static")]
        meta_fields = marked if data_fields is None else [n for n in names if n not in data_fields]
    meta = tuple(meta_fields)
    data = tuple(n for n in names if n not in meta) if data_fields is None else tuple(data_fields)
    if sorted(data + meta) != sorted(names):
        raise ArgumentError(f"data_fields and meta_fields must hold each of {names} once.")

    def take_apart(node: Any) -> tuple[list[Any], tuple[Any, ...]]:
        return [getattr(node, name) for name in data], tuple(getattr(node, name) for name in meta)

    def put_together(static: Any, children: Any) -> Any:
        # Not through __init__: transforms put leaves here that a __post_init__ does not expect.
        node: Any = object.__new__(nodetype)
        for name, value in zip(data + meta, (*children, *static)):
            object.__setattr__(node, name, value)
        return node

    trees.register_node(nodetype, take_apart, put_together, data)
    return nodetype
