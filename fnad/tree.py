"""Pytrees: arrays nested in tuples, lists, dicts, named tuples and registered classes.

None is an empty pytree, and a dict's leaves come in the order of its sorted keys.
"""

from __future__ import annotations

import builtins
import dataclasses
import functools
import inspect
import itertools
import math
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import optree

import fnad.numpy as np
from fnad.backends.registry import is_on_device
from fnad.core import trees
from fnad.core.errors import ArgumentError, ShapeError
from fnad.core.tree_paths import KeyPath, child_keys, first_misfit, key_paths
from fnad.core.trees import NAMESPACE, Structure, Tree
from fnad.transforms.models import as_dicts, refilled
from fnad.transforms.tracebacks import entry_point

__all__ = [
    "all",
    "flatten",
    "flatten_with_path",
    "leaves",
    "leaves_with_path",
    "load",
    "map",
    "map_with_path",
    "ravel",
    "reduce",
    "register_dataclass",
    "register_node",
    "save",
    "structure",
    "transpose",
    "unflatten",
]

_Class = TypeVar("_Class", bound=type)
_IsLeaf = Callable[..., bool] | None
_ABSENT: Any = object()


def map(f: Callable[..., Any], tree: Tree, *rest: Tree, is_leaf: _IsLeaf = None) -> Tree:
    """Apply `f` to each leaf of `tree`, together with the matching parts of `rest`."""
    found, treedef = flatten(tree, is_leaf)
    return treedef.unflatten(list(builtins.map(f, found, *_matching_parts(treedef, rest))))


def _matching_parts(treedef: Structure, others: Sequence[Tree]) -> list[list[Any]]:
    try:
        return [treedef.flatten_up_to(other) for other in others]
    except ValueError:
        found = (first_misfit(treedef, other, f"rest[{i}]") for i, other in enumerate(others))
        problem = f"The pytrees must match the first, but {next(filter(None, found))}."
        raise ArgumentError(f"{problem} Give all the same containers and keys.") from None


def flatten(tree: Tree, is_leaf: _IsLeaf = None) -> tuple[list[Any], Structure]:
    """The leaves of `tree`, and the structure that `unflatten` takes."""
    return optree.tree_flatten(tree, is_leaf, namespace=NAMESPACE)


def leaves(tree: Tree, is_leaf: _IsLeaf = None) -> list[Any]:
    """The leaves of `tree`."""
    return flatten(tree, is_leaf)[0]


def unflatten(treedef: Structure, leaves: Iterable[Any]) -> Tree:
    """The pytree with the structure `treedef` and these leaves."""
    return treedef.unflatten(leaves)


def structure(tree: Tree, is_leaf: _IsLeaf = None) -> Structure:
    """The structure of `tree`, without its leaves. Structures can be compared and hashed."""
    return flatten(tree, is_leaf)[1]


def reduce(
    function: Callable[[Any, Any], Any],
    tree: Tree,
    initializer: Any = _ABSENT,
    is_leaf: _IsLeaf = None,
) -> Any:
    """Combine the leaves from first to last, as `functools.reduce` does."""
    start = [] if initializer is _ABSENT else [initializer]
    if not (items := start + leaves(tree, is_leaf)):
        raise ArgumentError("A pytree with no leaves can be reduced only with an initializer.")
    return functools.reduce(function, items)


def all(tree: Tree, *, is_leaf: _IsLeaf = None) -> bool:
    """Whether every leaf is true."""
    return builtins.all(leaves(tree, is_leaf))


def transpose(
    outer_treedef: Structure, inner_treedef: Structure | None, pytree_to_transpose: Tree
) -> Tree:
    """Turn a pytree of pytrees inside out, such as a list of dicts into a dict of lists.

    If `inner_treedef` is None, it is the structure of the first inner pytree.
    """
    try:
        parts = outer_treedef.flatten_up_to(pytree_to_transpose)
        if inner_treedef is None:
            inner_treedef = structure(parts[0] if parts else None)
        rows = [inner_treedef.flatten_up_to(part) for part in parts]
    except ValueError as error:
        raise ArgumentError(f"The pytree does not have the given structures: {error}") from None
    columns = ([row[i] for row in rows] for i in range(inner_treedef.num_leaves))
    return inner_treedef.unflatten(outer_treedef.unflatten(column) for column in columns)


def flatten_with_path(
    tree: Tree, is_leaf: _IsLeaf = None, is_leaf_takes_path: bool = False
) -> tuple[list[tuple[KeyPath, Any]], Structure]:
    """As `flatten`, with a pair `(path, leaf)` for each leaf.

    A path is a tuple of the keys of `fnad.tree_util`, whose `keystr` prints it. With
    `is_leaf_takes_path`, the test for a leaf is called as `is_leaf(path, node)`.
    """
    if is_leaf and is_leaf_takes_path:
        treedef = _structure_by_path(tree, is_leaf, ())
        found = treedef.flatten_up_to(tree)
    else:
        found, treedef = flatten(tree, is_leaf)
    return list(zip(key_paths(treedef), found)), treedef


def _structure_by_path(tree: Tree, is_leaf: Callable[..., bool], path: KeyPath) -> Structure:
    if is_leaf(path, tree):
        return trees.LEAF
    children, root = flatten(tree, lambda node: node is not tree)
    keyed = zip(child_keys(root), children)
    below = (_structure_by_path(child, is_leaf, (*path, key)) for key, child in keyed)
    return root if root.is_leaf() else root.transform(None, lambda _: next(below))


def leaves_with_path(
    tree: Tree, is_leaf: _IsLeaf = None, is_leaf_takes_path: bool = False
) -> list[tuple[KeyPath, Any]]:
    """The pairs `(path, leaf)` of `flatten_with_path`."""
    return flatten_with_path(tree, is_leaf, is_leaf_takes_path)[0]


def map_with_path(
    f: Callable[..., Any],
    tree: Tree,
    *rest: Tree,
    is_leaf: _IsLeaf = None,
    is_leaf_takes_path: bool = False,
) -> Tree:
    """As `map`, but `f` takes each leaf's path first. See `flatten_with_path`."""
    pairs, treedef = flatten_with_path(tree, is_leaf, is_leaf_takes_path)
    others = _matching_parts(treedef, rest)
    return treedef.unflatten([f(*pair, *more) for pair, *more in zip(pairs, *others)])


def _as_array(x: Any) -> Any:
    return x if is_on_device(x) else np.asarray(x)


def ravel(tree: Tree) -> tuple[Any, Callable[[Any], Tree]]:
    """All leaves as one vector, and the function that takes such a vector back to a pytree.

    Of a plain object, the floating-point attributes count.
    """
    parts, treedef = flatten(dicts := as_dicts(tree))
    models = None if dicts is tree else tree
    parts = list(map(_as_array, parts))
    types = [(part.shape, part.dtype) for part in parts]
    bounds = list(itertools.accumulate((math.prod(shape) for shape, _ in types), initial=0))

    def unravel(vector: Any) -> Tree:
        if np.shape(vector) != (bounds[-1],):
            raise ShapeError(f"Expected a vector of length {bounds[-1]}, not {np.shape(vector)}.")
        pieces = [_as_array(vector)[start:stop] for start, stop in itertools.pairwise(bounds)]
        filled = treedef.unflatten(
            (piece if dtype.kind == "c" else piece.real).astype(dtype).reshape(shape)[()]
            for piece, (shape, dtype) in zip(pieces, types)
        )
        return filled if models is None else refilled(models, filled)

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
    trees.register_node(nodetype, lambda node: (*flatten_func(node), None), unflatten_func)


def register_dataclass(
    nodetype: _Class,
    data_fields: Sequence[str] | None = None,
    meta_fields: Sequence[str] | None = None,
    drop_fields: Sequence[str] = (),
) -> _Class:
    """Make a dataclass a pytree node, and return it, so that this serves as a decorator.

    `data_fields` are its children, and `meta_fields` are part of its structure. By default the
    latter are those declared with `field(metadata={"static": True})`. `drop_fields` are neither:
    a rebuilt object has their defaults. Of other attributes it has those that override the class's.
    """
    if not dataclasses.is_dataclass(nodetype):
        raise ArgumentError(f"{nodetype!r} is not a dataclass: use fnad.tree.register_node.")
    dropped = [field for field in dataclasses.fields(nodetype) if field.name in drop_fields]
    fields = [field for field in dataclasses.fields(nodetype) if field.name not in drop_fields]
    names = [field.name for field in fields]
    if meta_fields is None:
        marked = [field.name for field in fields if field.metadata.get("static")]
        meta_fields = marked if data_fields is None else [n for n in names if n not in data_fields]
    meta = tuple(meta_fields)
    data = tuple(n for n in names if n not in meta) if data_fields is None else tuple(data_fields)
    if sorted(data + meta) != sorted(names):
        raise ArgumentError(f"data_fields and meta_fields must hold each of {names} once.")

    def take_apart(node: Any) -> tuple[list[Any], tuple[Any, ...], tuple[str, ...]]:
        static = tuple(getattr(node, name) for name in meta)
        return [getattr(node, name) for name in data], static, data

    def put_together(static: Any, children: Any) -> Any:
        # Not through __init__: transforms put leaves here that a __post_init__ does not expect.
        node: Any = object.__new__(nodetype)
        for name, value in zip(data + meta, (*children, *static)):
            object.__setattr__(node, name, value)
        for field in dropped:
            if field.default_factory is not dataclasses.MISSING:
                object.__setattr__(node, field.name, field.default_factory())
            elif field.default is not dataclasses.MISSING:
                object.__setattr__(node, field.name, field.default)
        return node

    declared = {field.name for field in dataclasses.fields(nodetype)}

    def overriding(node: Any) -> dict[str, Any]:
        """Without these the class's own would show. Any other may be derived from the fields."""
        own = getattr(node, "__dict__", {})
        shared = {
            name: inspect.getattr_static(nodetype, name, own) for name in own.keys() - declared
        }
        return {
            name: own[name]
            for name, x in shared.items()
            if x is not own and type(x) is not functools.cached_property
        }

    trees.register_node(nodetype, take_apart, put_together, attributes_of=overriding)
    return nodetype


def _is_any_leaf(leaf: Any) -> bool:
    return True


@entry_point
def save(path: str | os.PathLike[str], tree: Tree) -> None:
    """Write a pytree of arrays, numbers and strings to one safetensors file, for `load`.

    A plain object is saved as a dict of its attributes. If saving fails or is interrupted, a file
    that was there stays as it was.
    """
    from fnad.storage import checkpoints

    checkpoints.save(path, as_dicts(tree, _is_any_leaf))


@entry_point
def load(path: str | os.PathLike[str], like: Tree = None) -> Tree:
    """Read a file written by `save`. Each leaf comes back bit for bit, and as the type that it was.

    `like` is a pytree with the same structure, shapes and dtypes, such as a fresh state or a result
    of `eval_shape`. It gives the result its classes and devices, and an error names the leaf at
    which it differs. A damaged file raises `fnad.errors.InvalidValueError`.
    """
    from fnad.storage import checkpoints

    dicts = as_dicts(like, _is_any_leaf)
    loaded = checkpoints.load(path, dicts)
    return loaded if dicts is like else refilled(like, loaded)
