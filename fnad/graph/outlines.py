"""Names the parts of pytrees, and compares pytrees with the ones that were traced.

A loaded graph has stand-ins for the classes and objects of the process that saved it. So a class
is known by its name and fields, and an object that is not plain data by its description.
"""

from __future__ import annotations

import enum
from collections.abc import Iterator
from typing import Any

import numpy as np
from optree import PyTreeKind

from fnad.core import trees
from fnad.core.errors import ArgumentError
from fnad.core.trees import Structure, Tree

_MAPPINGS = (PyTreeKind.DICT, PyTreeKind.ORDEREDDICT, PyTreeKind.DEFAULTDICT)
_PLAIN = (type(None), bool, int, float, complex, str, bytes)


class Described(str):
    """Stands in a loaded graph for a static object that is not plain data, such as a function."""


def portable(value: Any) -> Any:
    """A static value as plain data, with a description in place of what is not."""
    kind = type(value)
    if kind in _PLAIN or kind is Described or isinstance(value, np.dtype | np.number | np.bool_):
        return value
    if kind in (tuple, list):
        return kind(map(portable, value))
    if kind is dict:
        return {portable(key): portable(item) for key, item in value.items()}
    if isinstance(value, enum.Enum):
        return Described(f"{kind.__name__}.{value.name}")
    return Described(getattr(value, "__name__", None) or repr(value))


def same_static(given: Any, traced: Any) -> bool:
    if type(traced) is Described:
        return bool(portable(given) == traced)
    if type(traced) in (tuple, list) and type(given) is type(traced):
        return len(given) == len(traced) and all(map(same_static, given, traced))
    if type(traced) is dict and type(given) is dict:
        return same_static(list(given.items()), list(traced.items()))
    return bool(trees.exact_key(given) == trees.exact_key(traced))


def keys_of(structure: Structure) -> list[Any]:
    """What the children of the root are called: positions, keys or field names."""
    if structure.kind is PyTreeKind.NAMEDTUPLE:
        return list(structure.type._fields)  # type: ignore[union-attr]
    return structure.entries()


def static_of(structure: Structure) -> Any:
    """The fixed part of the root, if that is of a registered class."""
    if structure.kind is not PyTreeKind.CUSTOM:
        return None
    root: Any = structure.one_level()
    data = root.walk([None] * structure.num_children, lambda kind, data, children: data)
    return data.value if isinstance(data, trees.Static) else data


def _child_name(structure: Structure, name: str, key: Any) -> str:
    is_field = structure.kind not in _MAPPINGS and isinstance(key, str)
    return f"{name}.{key}" if is_field else f"{name}[{key!r}]"


def leaf_names(structure: Structure, name: str) -> Iterator[str]:
    """An expression for each leaf of the pytree called `name`, such as `params['w'][0]`."""
    if structure.is_leaf():
        yield name
    for key, child in zip(keys_of(structure), structure.children()):
        yield from leaf_names(child, _child_name(structure, name, key))


def matching_leaves(traced: Structure, tree: Tree, name: str) -> Iterator[Any]:
    """The leaves of `tree` in the order of `traced`. It raises where the structures differ."""
    given = trees.flatten_in_order(tree)[1]
    if given.is_leaf() and traced.is_leaf():
        yield tree
        return
    keys = keys_of(given)
    same_root = (
        _class_name(given) == _class_name(traced)
        and same_static(static_of(given), static_of(traced))
        and len(keys) == traced.num_children
    )
    if same_root:
        parts = given.one_level().flatten_up_to(tree)  # type: ignore[union-attr]
        children = dict(zip(map(portable, keys), parts)) | dict(zip(keys, parts))
    if not (same_root and all(key in children for key in keys_of(traced))):
        raise ArgumentError(
            f"The graph was traced with {_summary(traced)} as `{name}`, but got"
            f" {_summary(given)}. Pass the same structure, or trace the function again."
        )
    for key, child in zip(keys_of(traced), traced.children()):
        yield from matching_leaves(child, children[key], _child_name(traced, name, key))


def _class_name(structure: Structure) -> str | None:
    return structure.type.__name__ if structure.type else None


def _summary(structure: Structure) -> str:
    if structure.is_leaf():
        return "a single value"
    if structure.kind is PyTreeKind.NONE:
        return "None"
    keys, static = keys_of(structure), static_of(structure)
    contents = f"length {len(keys)}" if keys == list(range(len(keys))) else str(keys)
    fixed = f" and the static part {static!r}" if static not in (None, ()) else ""
    return f"a {_class_name(structure)} of {contents}{fixed}"
