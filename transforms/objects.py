"""Lets a user's plain objects in and out of transforms, as if their classes had been registered."""

from __future__ import annotations

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from fnad.core import trees
from fnad.core.errors import ShapeError
from fnad.core.trees import Structure, Tree
from fnad.core.types import RealArray, is_inexact
from fnad.numpy.handles.array import WEAK, Array
from fnad.numpy.handles.convert import kind_of
from fnad.numpy.handles.foreign import AxisLabels, labelling_of, taken_apart
from fnad.transforms.boundary import is_array_like
from fnad.transforms.frontend.rewriting.functions import Author, author_of
from fnad.transforms.frontend.state.structures import (
    ATOMS,
    is_record,
    is_same,
    parts,
    with_parts,
)
from fnad.transforms.sparse_matrices import as_backends, as_scipys, is_any_sparse

# Says which leaves of an object a transform takes as values. The rest are part of its structure.
IsValue = Callable[[Any], bool]
USUAL_LEAVES = ATOMS | {np.ndarray, Array}


class Identity:
    """Compares an object that may be unhashable, or have an `==` of its own, by what it is."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return type(other) is Identity and is_same(self.value, other.value)

    def __hash__(self) -> int:
        return hash(type(self.value))

    def __repr__(self) -> str:
        return repr(self.value)


class _Opened:
    """A node that stands for an object, and is put together as one."""

    def __init__(self, kind: type, attributes: dict[str, Any]) -> None:
        self.kind, self.attributes = kind, attributes


class _Kept:
    """A node with no children, which is put together as `value` itself."""

    def __init__(self, value: Any) -> None:
        self.value = value


class _PythonNumber:
    """A node for an attribute that must come back as a Python number, and not as NumPy's."""

    def __init__(self, value: Any) -> None:
        self.value = value


class ByValue:
    """A node with no children, which is put together as a copy of an array, and compares as it."""

    def __init__(self, array: RealArray) -> None:
        self.array = array


class Labelled:
    """A node for the numbers in an object of pandas or xarray. Its labels are structure."""

    def __init__(self, value: Any) -> None:
        self.arrays, self.labels = taken_apart(value)


class _SparseData:
    """A node for the entries of a sparse matrix, which must keep the shape that its pattern has."""

    def __init__(self, data: Any) -> None:
        self.data = data

    @staticmethod
    def checked(shape: tuple[int, ...], children: Any) -> Any:
        (data,) = children
        if is_array_like(data) and np.shape(data) != shape:
            raise ShapeError(
                "A sparse matrix cannot gain or lose an axis, as an argument or result of vmap or"
                " of a Jacobian would. Pass or return its `.data`, or its `.toarray()`."
            )
        return data


trees.register_node(
    _SparseData,
    lambda node: ((node.data,), node.data.shape, None),
    _SparseData.checked,
    is_stand_in=True,
)
trees.register_node(
    Labelled,
    lambda node: (node.arrays, node.labels, None),
    AxisLabels.on,
    is_stand_in=True,
)
trees.register_node(
    ByValue,
    lambda node: ((), (node.array.tobytes(), node.array.dtype, node.array.shape), None),
    lambda static, _: np.frombuffer(*static[:2]).reshape(static[2]).copy(),
    is_stand_in=True,
)
trees.register_node(
    _Opened,
    lambda node: (node.attributes.values(), (node.kind, *node.attributes), tuple(node.attributes)),
    lambda static, children: as_backends(with_parts(static[0], dict(zip(static[1:], children)))),
    is_stand_in=True,
)
trees.register_node(
    _PythonNumber,
    lambda node: ((node.value,), None, None),
    lambda _, only: only[0].item() if issubclass(type(only[0]), np.generic) else only[0],
    is_stand_in=True,
)
trees.register_node(
    _Kept,
    lambda node: ((), Identity(node.value), None),
    lambda static, _: static.value,
    is_stand_in=True,
)


def is_users_object(value: Any) -> bool:
    kind = type(value)
    if kind in USUAL_LEAVES or not is_record(kind):
        return kind not in USUAL_LEAVES and labelling_of(kind) is not None
    if is_any_sparse(value):
        return True
    if is_array_like(value):
        return False
    return kind is SimpleNamespace or author_of(kind.__module__) is Author.USER


def _sparse_node(matrix: Any) -> _Opened:
    """Only its entries are values. Its pattern is structure, whichever arrays hold that."""
    # SciPy notes in attributes that begin with `_has_` what it has found out about the pattern.
    kept = {k: x for k, x in vars(matrix).items() if k != "data" and not k.startswith("_has_")}
    as_node = lambda x: ByValue(np.asarray(x)) if isinstance(x, np.ndarray) else _Kept(x)
    return _Opened(
        type(matrix), trees.map_leaves(as_node, kept) | {"data": _SparseData(matrix.data)}
    )


def is_number(leaf: Any) -> bool:
    return type(leaf) is not bool and is_array_like(leaf)


def is_inexact_number(leaf: Any) -> bool:
    return is_array_like(leaf) and is_inexact(np.dtype(getattr(leaf, "dtype", type(leaf))))


class _Shared(Exception):
    """An object was met twice, so that a copy of the tree would not behave as the tree does."""


def keeping_python_type(leaf: Any) -> Any:
    """For an attribute in a result of `jit`: a model's sizes must be sizes in the next call too."""
    return _PythonNumber(leaf) if kind_of(leaf) is WEAK else leaf


def opened(
    tree: Tree, is_value: IsValue = is_number, as_child: Callable[[Any], Any] = lambda leaf: leaf
) -> Tree:
    """`tree`, with a node for each object in it. An object that refers to itself stays a leaf."""
    leaves, structure = trees.flatten_in_order(tree)
    if not any(map(is_users_object, leaves)):
        return tree
    seen: set[int] = set()

    def node_for(leaf: Any) -> Any:
        if not is_users_object(leaf):
            return as_child(leaf) if is_value(leaf) else _Kept(leaf)
        if labelling_of(type(leaf)):
            node = Labelled(leaf)
            return (
                node
                if all(map(is_value, node.arrays)) or id(leaf) in map(id, leaves)
                else _Kept(leaf)
            )
        if is_any_sparse(leaf):
            return _sparse_node(as_scipys(leaf)) if is_value(leaf.data) else _Kept(leaf)
        if id(leaf) in seen:
            raise _Shared
        seen.add(id(leaf))
        inner, shape = trees.flatten_in_order(parts(leaf))
        return _Opened(type(leaf), shape.unflatten(map(node_for, inner)))  # type: ignore[arg-type]

    try:
        return structure.unflatten([node_for(x) if is_users_object(x) else x for x in leaves])
    except _Shared:
        return tree


def with_labels_opened(tree: Tree) -> Tree:
    """`tree`, with a node for each labelled array in it. Other objects stay leaves."""
    leaves, structure = trees.flatten_in_order(tree)
    nodes = [Labelled(x) if labelling_of(type(x)) else x for x in leaves]
    return structure.unflatten(nodes) if Labelled in map(type, nodes) else tree


def flatten_objects(tree: Tree, is_value: IsValue = is_number) -> tuple[list[Any], Structure]:
    """`trees.flatten`, on through objects."""
    leaves, structure = trees.flatten(tree)
    if USUAL_LEAVES.issuperset(map(type, leaves)):
        return leaves, structure
    return trees.flatten(opened(tree, is_value))


def leaves_up_to(structure: Structure, tree: Tree) -> list[Any]:
    """`structure.flatten_up_to(tree)`, where labelled and bare arrays stand for each other."""
    try:
        found = structure.flatten_up_to(tree)
    except ValueError:
        if structure.type is Labelled and structure.num_leaves == 1 and type(tree) is not Labelled:
            return [tree]
        one_level: Any = structure.one_level()
        pairs = zip(structure.children(), one_level.flatten_up_to(tree))
        return [leaf for child, part in pairs for leaf in leaves_up_to(child, part)]
    return [x.arrays[0] if type(x) is Labelled and len(x.arrays) == 1 else x for x in found]
