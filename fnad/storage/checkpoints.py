"""A pytree of arrays and plain data as a file: `fnad.tree.save` and `fnad.tree.load`."""

from __future__ import annotations

import enum
import inspect
import json
import os
import re
import warnings
from collections.abc import Sequence
from types import BuiltinFunctionType, FunctionType
from typing import Any, NamedTuple

import numpy as np

from fnad.backends.placement import device_of, moved
from fnad.backends.registry import is_on_device
from fnad.core import trees
from fnad.core.errors import (
    ArgumentError,
    DtypeError,
    FnadError,
    InvalidValueError,
    ShapeError,
    TracedValueError,
    UnsupportedError,
)
from fnad.core.tree_paths import child_keys, expression, key_paths, keystr, label, summary
from fnad.core.trees import Structure, Tree
from fnad.core.types import PYTHON_SCALARS, ArrayType, RealArray, native, type_of
from fnad.numpy.handles.array import Array
from fnad.numpy.handles.convert import is_traced
from fnad.numpy.handles.known import peek
from fnad.numpy.handles.layout import order_of_real
from fnad.storage import plain
from fnad.storage.atomic import PathLike
from fnad.storage.container import Container
from fnad.storage.outlines import (
    Described,
    StructureMismatchError,
    matching_positions,
    portable,
)
from fnad.storage.plain import BadFileError, Json, exactly, malformed
from fnad.storage.pytrees import TreeReader, encode_tree
from fnad.storage.tensors import Tensors, TensorTable, decode_tensors

container = Container(format="fnad.checkpoint", version=1, holds="checkpoint")


def save(path: PathLike, tree: Tree) -> None:
    _require_path(path)
    leaves, structure = trees.flatten_in_order(tree)
    table, encoded = TensorTable(), []
    for keys, leaf in zip(key_paths(structure), leaves):
        try:
            name = keystr(keys, simple=True, separator=".") or "array"
            encoded.append(_encode_leaf(leaf, name, table))
        except FnadError as error:
            raise type(error)(f"`{expression('tree', keys)}` cannot be saved. {error}") from None
    document = {"tree": encode_tree(structure, iter(encoded)), "tensors": table.types}
    text = json.dumps(document, separators=(",", ":"))
    try:
        _decode(text, table.tensors)  # Never replace a file by one that would not load.
        container.write(path, text, table.tensors)
    except BadFileError as error:
        raise InvalidValueError(f"This pytree cannot be saved: {error}.") from None


def _require_path(path: object) -> None:
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"The first argument must be a path, not a {type(path).__name__}.")


def _encode_leaf(leaf: Any, name: str, table: TensorTable) -> Json:
    if is_traced(leaf):
        raise TracedValueError("It is traced. Save it outside the transform.")
    leaf = peek(leaf) if isinstance(leaf, Array) else leaf
    if isinstance(leaf, np.generic):
        return {"tensor": table.add(name, leaf), "form": "scalar"}
    if _is_array(leaf):
        array = leaf if is_on_device(leaf) else np.asarray(leaf)
        return {"tensor": table.add(name, array), "form": "array", "order": order_of_real(array)}
    value = portable(leaf)
    if type(value) is Described and not _is_known_by_name(leaf):
        raise UnsupportedError(
            f"It is a {type(leaf).__name__}, and a checkpoint holds plain arrays, numbers and"
            " strings. Convert it to those, or register its class with fnad.tree.register_node."
        )
    return {"value": plain.encode(value)}


def _is_array(leaf: Any) -> bool:
    """Those of JAX and PyTorch count. Those that would lose a mask, units or labels do not."""
    if isinstance(leaf, np.ndarray):
        return type(leaf) in (np.ndarray, np.memmap)
    return is_on_device(leaf) or hasattr(type(leaf), "__dlpack__")


def _is_known_by_name(leaf: Any) -> bool:
    """Whether `leaf` belongs to the program's code, so that saving only its name loses no state."""
    kinds = FunctionType | BuiltinFunctionType | np.ufunc | type | enum.Enum | Described
    return isinstance(inspect.unwrap(leaf), kinds)


class _Contents(NamedTuple):
    """A decoded file. `stand_ins` names the classes and objects that could not be rebuilt."""

    leaves: list[Any]
    structure: Structure
    stand_ins: list[str]


def load(path: PathLike, like: Tree) -> Tree:
    _require_path(path)
    try:
        contents = _decode(*container.read(path)[:2])
    except BadFileError as error:
        message = f"{os.fspath(path)} cannot be loaded: {error}."
        raise InvalidValueError(message) from error.__cause__
    if like is not None:
        return _restored(contents, like, os.fspath(path))
    if contents.stand_ins:
        warnings.warn(
            f"{os.fspath(path)} was loaded with stand-ins for {', '.join(contents.stand_ins)}."
            " To get the real ones, pass like=, or import a class's module first.",
            stacklevel=4,
        )
    return contents.structure.unflatten(contents.leaves)


def _decode(text: str, tensors: Tensors) -> _Contents:
    with container.decoding():
        document = exactly(dict, json.loads(text), "the checkpoint")
        unused = decode_tensors(document.get("tensors"), tensors)
        reader = TreeReader(lambda data: _decode_leaf(data, unused))
        leaves, structure = reader.read(document["tree"])
    names = [str(leaf) for leaf in leaves if type(leaf) is Described]
    return _Contents(leaves, structure, sorted({*reader.stand_ins, *names}))


def _decode_leaf(data: Json, unused: Tensors) -> Any:
    """Each tensor serves one leaf, so no two arrays of the result share memory."""
    match data:
        case {"value": value}:
            return plain.decode(value)
        case {"tensor": str(name), "form": "scalar"} if not unused[name].shape:
            return unused.pop(name)
        case {"tensor": str(name), "form": "array", "order": None}:
            return np.asarray(unused.pop(name))
        case {"tensor": str(name), "form": "array", "order": list(order)}:
            if sorted(order) == list(range(unused[name].ndim)):
                return _laid_out(unused.pop(name), order)
    raise malformed("a leaf", data)


def _laid_out(array: RealArray, order: Sequence[int]) -> RealArray:
    """A copy with its axes in this order in memory, on which the rounding of sums depends."""
    return np.array(array.transpose(order), order="C").transpose(np.argsort(order))


def _restored(contents: _Contents, like: Tree, file: str) -> Tree:
    """The saved leaves in the containers of `like`."""
    leaves, structure = trees.flatten_in_order(like)
    try:
        positions = matching_positions(structure, contents.structure, _same_description)
    except StructureMismatchError as mismatch:
        raise ArgumentError(f"{file} does not fit: {_difference(mismatch)}.") from None
    for position, keys, saved in zip(positions, key_paths(contents.structure), contents.leaves):
        model = leaves[position]
        if error := _leaf_mismatch(saved, model):
            raise error(
                f"{file} does not fit: it has {_shown(saved)} where `{expression('like', keys)}`"
                f" is {_shown(model)}."
            )
        if is_on_device(model) and isinstance(saved, np.ndarray | np.generic):
            leaves[position] = moved(saved, device_of(model))
        elif type(saved) is not Described:
            leaves[position] = saved
    return structure.unflatten(leaves)


def _same_description(a: Any, b: Any) -> bool:
    """An object's default `repr` holds its address, which is different in each process."""
    first, second = (re.sub(r" at 0x\w+", "", repr(portable(value))) for value in (a, b))
    return first == second


def _difference(mismatch: StructureMismatchError) -> str:
    path, given, saved = mismatch.path, mismatch.given, mismatch.stored
    if given.kind is saved.kind:
        in_given, in_saved = (
            {portable(label(key)): expression("like", (*path, key)) for key in child_keys(node)}
            for node in (given, saved)
        )
        if lacking := [name for key, name in in_given.items() if key not in in_saved]:
            return f"it has nothing for `{lacking[0]}`"
        if extra := [name for key, name in in_saved.items() if key not in in_given]:
            return f"it has something for `{extra[0]}`, which does not exist"
    return f"it has {summary(saved)} where `{expression('like', path)}` is {summary(given)}"


def _leaf_mismatch(saved: Any, model: Any) -> type[FnadError] | None:
    """The error to raise if the leaf `model` of `like` cannot stand for `saved`."""
    if type(saved) is Described:
        return None if _same_description(saved, model) else ArgumentError
    have, want = _array_type(saved), _array_type(model)
    if have is None or want is None:
        return None if type(saved) is type(model) else ArgumentError
    if have.shape != want.shape:
        return ShapeError
    # A counter that starts as a Python number often becomes a NumPy scalar during the run.
    return None if have.dtype == want.dtype or type(model) in PYTHON_SCALARS else DtypeError


def _array_type(leaf: Any) -> ArrayType | None:
    if type(leaf) in PYTHON_SCALARS:
        return type_of(leaf)
    if isinstance(dtype := getattr(leaf, "dtype", None), np.dtype) and hasattr(leaf, "shape"):
        return ArrayType(tuple(leaf.shape), native(dtype))
    return None


def _shown(leaf: Any) -> str:
    return str(_array_type(leaf) or f"{portable(leaf)!r:.80}")
