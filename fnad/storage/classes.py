"""The classes in a loaded pytree: the process's own if it has them, else stand-ins."""

from __future__ import annotations

import collections
import contextlib
import functools
import sys
from collections.abc import Sequence
from typing import Any, ClassVar

from fnad.core import trees
from fnad.core.tree_paths import child_labels
from fnad.core.trees import Tree
from fnad.storage.outlines import Described, same_static


def named_tuple(module: str, name: str, fields: tuple[str, ...], children: Sequence[Tree]) -> Tree:
    found: Any = getattr(sys.modules.get(module), "__dict__", {}).get(name)
    is_same_class = type(found) is type and found.__bases__ == (tuple,)
    if not (is_same_class and vars(found).get("_fields") == fields):
        found = _named_tuple_stand_in(module, name, fields)
        found._is_stand_in = True
    return found(*children)


@functools.cache
def _named_tuple_stand_in(module: str, name: str, fields: tuple[str, ...]) -> Any:
    return collections.namedtuple(name, fields, rename=True, module=module)


def registered(
    module: str, name: str, keys: tuple[Any, ...], static: Any, children: Sequence[Tree]
) -> Tree:
    put_together = trees.PUT_TOGETHER.get((module, name))
    if put_together and not is_described(static):
        with contextlib.suppress(Exception):  # The class may have changed since.
            node = put_together(static, children)
            leaves, structure = trees.flatten_in_order(node)
            if (
                tuple(child_labels(structure)) == keys
                and same_static(trees.static_of(structure), static)
                and leaves == trees.flatten_in_order(list(children))[0]
            ):
                return node
    return _record_class(module, name, keys)(static, children)


def is_stand_in(node: Tree) -> bool:
    return hasattr(type(node), "_is_stand_in")


def is_described(value: Any) -> bool:
    """Whether any part of a static value was saved only as its description."""
    if isinstance(value, dict):
        return is_described(list(value.items()))
    if isinstance(value, tuple | list):
        return any(map(is_described, value))
    return isinstance(value, Described)


class _Record:
    """Stands in for a registered class. Its children are attributes, and items too."""

    __slots__ = ("__dict__", "_static")
    _is_stand_in = True
    _keys: ClassVar[tuple[Any, ...]]

    def __init__(self, static: Any, children: Sequence[Tree]) -> None:
        self._static = static
        vars(self).update(zip(self._keys, children, strict=True))

    def __getitem__(self, key: Any) -> Tree:
        return vars(self)[key]

    def __repr__(self) -> str:
        fields = ", ".join(f"{key}={child!r}" for key, child in vars(self).items())
        return f"{type(self).__name__}({fields})"


@functools.cache
def _record_class(module: str, name: str, keys: tuple[Any, ...]) -> type[_Record]:
    kind = type(name, (_Record,), {"_keys": keys, "__module__": module})
    take_apart = lambda node: ([vars(node)[key] for key in keys], node._static, keys)
    trees.register_node(kind, take_apart, kind, is_stand_in=True)
    return kind
