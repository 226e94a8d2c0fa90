"""The way from the root of a pytree to each leaf: as JAX's keys, and as text."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

from optree import PyTreeKind

from fnad.core.trees import Structure, flatten, static_of

KeyPath: TypeAlias = tuple[Any, ...]

_MAPPINGS = (PyTreeKind.DICT, PyTreeKind.ORDEREDDICT, PyTreeKind.DEFAULTDICT)


@dataclass(frozen=True)
class SequenceKey:
    """A step of a path: the position `idx` in a list or tuple."""

    idx: int

    def __str__(self) -> str:
        return f"[{self.idx}]"


@dataclass(frozen=True)
class DictKey:
    """A step of a path: the `key` of a dict."""

    key: Hashable

    def __str__(self) -> str:
        return f"[{self.key!r}]"


@dataclass(frozen=True)
class GetAttrKey:
    """A step of a path: the field `name` of a named tuple or dataclass."""

    name: str

    def __str__(self) -> str:
        return f".{self.name}"


@dataclass(frozen=True)
class FlattenedIndexKey:
    """A step of a path: the position `key` among a registered class's unnamed children."""

    key: int

    def __str__(self) -> str:
        return f"[<flat index {self.key}>]"


@dataclass(frozen=True)
class GivenKey:
    """Marks an entry of a structure as the very key that its class gave for a child."""

    key: Any


def child_keys(structure: Structure) -> list[Any]:
    """The key of each child of the root."""
    kind, entries = structure.kind, structure.entries()
    if kind in _MAPPINGS:
        return list(map(DictKey, entries))
    if kind is PyTreeKind.NAMEDTUPLE:
        return list(map(GetAttrKey, structure.type._fields))  # type: ignore[union-attr]
    return list(map(_registered_key if kind is PyTreeKind.CUSTOM else SequenceKey, entries))


def _registered_key(entry: Any) -> Any:
    if isinstance(entry, GivenKey):
        return entry.key
    return GetAttrKey(entry) if isinstance(entry, str) else FlattenedIndexKey(entry)


def key_paths(structure: Structure, root: KeyPath = ()) -> Iterator[KeyPath]:
    """The path to each leaf."""
    if structure.is_leaf():
        yield root
    for key, child in zip(child_keys(structure), structure.children()):
        yield from key_paths(child, (*root, key))


def label(key: Any) -> Any:
    """The position, dict key or field name that `key` holds."""
    match key:
        case SequenceKey(held) | DictKey(held) | GetAttrKey(held) | FlattenedIndexKey(held):
            return held
    return str(key)


def child_labels(structure: Structure) -> list[Any]:
    return list(map(label, child_keys(structure)))


def keystr(keys: KeyPath, *, simple: bool = False, separator: str = "") -> str:
    """A path as text, such as `['layers'][0].w`. With `simple`, it has no brackets or dots."""
    return separator.join(map(str, map(label, keys) if simple else keys))


def expression(name: str, path: KeyPath) -> str:
    """How a user would write this part of the pytree called `name`, such as `params['w'][0]`."""
    steps = (SequenceKey(key.key) if isinstance(key, FlattenedIndexKey) else key for key in path)
    return name + keystr(tuple(steps))


def first_misfit(structure: Structure, tree: Any, name: str, path: KeyPath = ()) -> str | None:
    """Where and how the pytree called `name` first fails to have `structure` as a prefix."""
    if (one_level := structure.one_level()) is None:
        return None
    try:
        parts = one_level.flatten_up_to(tree)
    except ValueError:
        given = flatten(tree)[1]
        return f"`{expression(name, path)}` is {summary(given)}, not {summary(structure)}"
    children = zip(child_keys(structure), structure.children(), parts)
    found = (first_misfit(child, part, name, (*path, key)) for key, child, part in children)
    return next(filter(None, found), None)


def class_name(structure: Structure) -> str | None:
    return structure.type.__name__ if structure.type else None


def summary(structure: Structure) -> str:
    """The root in words, as in "a list of length 3"."""
    if structure.is_leaf():
        return "a single value"
    if structure.kind is PyTreeKind.NONE:
        return "None"
    keys, static = child_labels(structure), static_of(structure)
    contents = f"length {len(keys)}" if keys == list(range(len(keys))) else str(keys)
    fixed = f" and the static part {static!r}" if static not in (None, ()) else ""
    return f"a {class_name(structure)} of {contents}{fixed}"


def leaf_names(structure: Structure, name: str) -> list[str]:
    return [expression(name, path) for path in key_paths(structure)]
