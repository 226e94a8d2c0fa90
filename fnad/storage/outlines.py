"""Compares a pytree with one that was traced or saved, perhaps by another process.

A loaded file has stand-ins for the classes and objects of the process that saved it. So a class is
known by its name and fields, and an object that is not plain data by its description.
"""

from __future__ import annotations

import enum
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fnad.core import trees
from fnad.core.tree_paths import KeyPath, child_keys, child_labels, class_name
from fnad.core.trees import Structure, static_of

_PLAIN = (type(None), bool, int, float, complex, str, bytes)


class Described(str):
    """Stands in a loaded file for a static object that is not plain data, such as a function."""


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
    if kind is frozenset and any(isinstance(item, str) for item in value):
        # The order of its `repr` follows the hashes of strings, which differ between processes.
        return Described(f"frozenset({{{', '.join(sorted(map(repr, value)))}}})")
    return Described(getattr(value, "__name__", None) or repr(value))


def same_static(given: Any, stored: Any) -> bool:
    if type(stored) is Described:
        return bool(portable(given) == stored)
    if type(stored) in (tuple, list) and type(given) is type(stored):
        return len(given) == len(stored) and all(map(same_static, given, stored))
    if type(stored) is dict and type(given) is dict:
        return same_static(list(given.items()), list(stored.items()))
    return bool(trees.exact_key(given) == trees.exact_key(stored))


@dataclass
class StructureMismatchError(Exception):
    """The first nodes at which two pytrees differ. The caller words the error for the user."""

    path: KeyPath
    given: Structure
    stored: Structure


def matching_positions(
    given: Structure,
    stored: Structure,
    same: Callable[[Any, Any], bool] = same_static,
    path: KeyPath = (),
) -> list[int]:
    """For each leaf of `stored`, its position in `given`, whose dicts may be in another order.

    `same` compares the static parts of registered classes.
    """
    if given.is_leaf() and stored.is_leaf():
        return [0]
    labels, children = child_labels(given), given.children()
    starts = itertools.accumulate((child.num_leaves for child in children), initial=0)
    parts = list(zip(children, starts))
    by_label = dict(zip(map(portable, labels), parts)) | dict(zip(labels, parts))
    wanted = child_labels(stored)
    if not (
        class_name(given) == class_name(stored)
        and same(static_of(given), static_of(stored))
        and len(labels) == len(wanted)
        and all(label in by_label for label in wanted)
    ):
        raise StructureMismatchError(path, given, stored)
    positions = []
    for key, label, stored_child in zip(child_keys(stored), wanted, stored.children()):
        child, start = by_label[label]
        within = matching_positions(child, stored_child, same, (*path, key))
        positions += [start + i for i in within]
    return positions
