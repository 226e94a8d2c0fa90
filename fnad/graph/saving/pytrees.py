"""The structure of arguments and results as JSON."""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterator
from typing import Any

from optree import PyTreeKind

from fnad.core import trees
from fnad.core.trees import Structure, Tree
from fnad.graph.outlines import keys_of, portable, static_of
from fnad.graph.saving import classes, plain
from fnad.graph.saving.plain import Json, beyond_limit, exactly, malformed
from fnad.numpy.handles.array import Kind
from fnad.transforms.boundary import Form
from fnad.transforms.signatures import Dynamic, Fixed, Signature

# A stand-in class lasts as long as the process.
MOST_CLASSES = 256

_SEQUENCES = {"tuple": tuple, "list": list, "deque": collections.deque}
_MAPPINGS: dict[str, Callable[[Any], Tree]] = {
    "dict": dict,
    "ordereddict": collections.OrderedDict,
    "defaultdict": lambda items: collections.defaultdict(None, items),
}
_KINDS = {kind.name.lower(): kind for kind in Kind}


def encode_tree(signature: Signature) -> Json:
    return _encode(signature.structure, iter(signature.leaves))


def _encode(structure: Structure, leaves: Iterator[Dynamic | Fixed]) -> Json:
    if structure.is_leaf():
        if isinstance(leaf := next(leaves), Fixed):
            return {"static": plain.encode(portable(leaf.value))}
        return {"type": plain.encode_type(leaf.type), "form": leaf.form.kind.name.lower()}
    if structure.kind is PyTreeKind.NONE:
        return None
    kind = structure.kind.name.lower()
    data = {"node": kind, "children": [_encode(child, leaves) for child in structure.children()]}
    if kind not in _SEQUENCES:
        data["keys"] = plain.encode(portable(tuple(keys_of(structure))))
    if kind not in _SEQUENCES and kind not in _MAPPINGS:
        assert structure.type is not None
        data["class"] = [structure.type.__module__, structure.type.__name__]
    if "class" in data and kind != "namedtuple":
        data |= {"node": "registered", "fixed": plain.encode(portable(static_of(structure)))}
    return data


class TreeReader:
    """Reads the pytrees of one file."""

    def __init__(self) -> None:
        self._classes: set[tuple[Any, ...]] = set()
        self._leaves: list[Dynamic | Fixed] = []

    def read(self, data: Json) -> Signature:
        self._leaves = []
        places, structure = trees.flatten_in_order(self._tree(data, 0))
        if places != list(range(len(self._leaves))):
            raise malformed("a pytree", data)
        return Signature(structure, tuple(self._leaves))

    def _tree(self, data: Json, depth: int) -> Tree:
        """The pytree, with each leaf's number in its place."""
        match data:
            case None:
                return None
            case {"node": str(kind), "children": list(children)}:
                return self._node(
                    kind, data, [self._tree(c, plain.deeper(depth)) for c in children]
                )
            case {"static": value}:
                self._leaves.append(Fixed(plain.decode(value)))
            case {"type": type_, "form": "array" | "scalar" | "weak" as form}:
                leaf = Dynamic(plain.decode_type(type_), Form(_KINDS[form]))
                if leaf.type.shape and form != "array":
                    raise malformed("a leaf", data)
                self._leaves.append(leaf)
            case _:
                raise malformed("a pytree", data)
        return len(self._leaves) - 1

    def _node(self, kind: str, data: Json, children: list[Tree]) -> Tree:
        if kind in _SEQUENCES:
            return _SEQUENCES[kind](children)
        keys = plain.decode(exactly(list, data.get("keys"), "a list of keys"))
        if not len(keys) == len(set(keys)) == len(children):
            raise malformed("a list of keys", data["keys"])
        match kind, data.get("class"):
            case _ if kind in _MAPPINGS:
                return _MAPPINGS[kind](zip(keys, children))
            case "namedtuple" | "registered", [str(module), str(name)]:
                self._classes.add((kind, module, name, keys))
                if len(self._classes) > MOST_CLASSES:
                    raise beyond_limit("classes", MOST_CLASSES)
                if kind == "namedtuple":
                    return classes.named_tuple(module, name, keys, children)
                static = plain.decode(data.get("fixed"))
                return classes.registered(module, name, keys, static, children)
        raise malformed("a pytree", data)
