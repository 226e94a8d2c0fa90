"""The structure of a pytree as JSON. Each kind of file encodes the leaves in its own way."""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

from optree import PyTreeKind

from fnad.core import trees
from fnad.core.tree_paths import child_labels
from fnad.core.trees import Structure, Tree
from fnad.storage import classes, plain
from fnad.storage.outlines import portable
from fnad.storage.plain import Json, beyond_limit, exactly, malformed

_Leaf = TypeVar("_Leaf")

# A stand-in class is never freed, so a file may ask for only so many.
MOST_CLASSES = 256

_SEQUENCES = {"tuple": tuple, "list": list, "deque": collections.deque}
_MAPPINGS: dict[str, Callable[[Any], Tree]] = {
    "dict": dict,
    "ordereddict": collections.OrderedDict,
    "defaultdict": lambda items: collections.defaultdict(None, items),
}


def encode_tree(structure: Structure, leaves: Iterator[Json]) -> Json:
    """The structure, with the next of the encoded `leaves` in the place of each leaf."""
    if structure.is_leaf():
        return next(leaves)
    if structure.kind is PyTreeKind.NONE:
        return None
    kind = structure.kind.name.lower()
    data = {"node": kind, "children": [encode_tree(c, leaves) for c in structure.children()]}
    if kind not in _SEQUENCES:
        data["keys"] = plain.encode(portable(tuple(child_labels(structure))))
    if kind not in _SEQUENCES and kind not in _MAPPINGS:
        assert structure.type is not None
        data["class"] = [structure.type.__module__, structure.type.__name__]
    if "class" in data and kind != "namedtuple":
        data |= {"node": "registered", "fixed": plain.encode(portable(trees.static_of(structure)))}
    return data


class TreeReader(Generic[_Leaf]):
    """Reads the pytrees of one file. `stand_ins` names the classes and keys that it lacked."""

    def __init__(self, decode_leaf: Callable[[Json], _Leaf]) -> None:
        self._decode_leaf = decode_leaf
        self._classes: set[tuple[Any, ...]] = set()
        self._leaves: list[_Leaf] = []
        self.stand_ins: set[str] = set()

    def read(self, data: Json) -> tuple[list[_Leaf], Structure]:
        self._leaves = []
        places, structure = trees.flatten_in_order(self._tree(data, 0))
        if places != list(range(len(self._leaves))):
            raise malformed("a pytree", data)
        return self._leaves, structure

    def _tree(self, data: Json, depth: int) -> Tree:
        """The pytree, with each leaf's number in its place."""
        match data:
            case None:
                return None
            case {"node": str(kind), "children": list(children)}:
                return self._node(
                    kind, data, [self._tree(c, plain.deeper(depth)) for c in children]
                )
        self._leaves.append(self._decode_leaf(data))
        return len(self._leaves) - 1

    def _node(self, kind: str, data: Json, children: list[Tree]) -> Tree:
        if kind in _SEQUENCES:
            return _SEQUENCES[kind](children)
        keys = plain.decode(exactly(list, data.get("keys"), "a list of keys"))
        if not len(keys) == len(set(keys)) == len(children):
            raise malformed("a list of keys", data["keys"])
        self.stand_ins.update(repr(key) for key in keys if classes.is_described(key))
        match kind, data.get("class"):
            case _ if kind in _MAPPINGS:
                return _MAPPINGS[kind](zip(keys, children))
            case "namedtuple" | "registered", [str(module), str(name)]:
                self._classes.add((kind, module, name, keys))
                if len(self._classes) > MOST_CLASSES:
                    raise beyond_limit("classes", MOST_CLASSES)
                if kind == "namedtuple":
                    node = classes.named_tuple(module, name, keys, children)
                else:
                    static = plain.decode(data.get("fixed"))
                    node = classes.registered(module, name, keys, static, children)
                if classes.is_stand_in(node):
                    self.stand_ins.add(f"{module}.{name}")
                return node
        raise malformed("a pytree", data)
