"""The arrays of a file: each under a name, with its type in the document."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from fnad.backends.placement import moved
from fnad.backends.registry import CPU
from fnad.core.trees import exact_key
from fnad.core.types import RealArray, native, real_dtype, type_of
from fnad.storage.plain import BadFileError, Json, decode_type, encode_type, exactly

Tensors = dict[str, RealArray]


class TensorTable:
    """Collects arrays in the form that safetensors can hold."""

    def __init__(self) -> None:
        self.tensors: Tensors = {}
        self.types: dict[str, Json] = {}
        self._constants: dict[Hashable, tuple[str, RealArray]] = {}

    def add(self, name: str, value: RealArray) -> str:
        """Store `value`, and return its name: `name`, if that is free."""
        name = name.encode(errors="backslashreplace").decode()
        while name in self.tensors or name == "__metadata__":
            name += "_"
        array = np.asarray(moved(value, CPU), order="C")
        self.types[name] = encode_type(type_of(array))
        if not array.dtype.isnative:
            array = array.astype(native(array.dtype))
        if array.dtype.kind == "c":
            array = array[..., None].view(real_dtype(array.dtype))
        self.tensors[name] = array
        return name

    def constant(self, value: RealArray) -> str:
        """The name of a constant, which is stored once however often it is used."""
        key = exact_key(value) if isinstance(value, np.generic) else id(value)
        if key not in self._constants:
            self._constants[key] = self.add(f"constant.{len(self._constants)}", value), value
        return self._constants[key][0]


def decode_tensors(types: Json, tensors: Tensors) -> Tensors:
    if exactly(dict, types, "the table of tensors").keys() != tensors.keys():
        raise BadFileError("its tensors are not those that its document lists")
    return {name: _value(name, types[name], array) for name, array in tensors.items()}


def _value(name: str, declared: Json, array: RealArray) -> RealArray:
    type_ = decode_type(declared)
    shape = (*type_.shape, 2) if type_.dtype.kind == "c" else type_.shape
    if (array.shape, array.dtype) != (shape, real_dtype(type_.dtype)):
        raise BadFileError(f"the tensor {name!r:.80} is not a {type_}")
    if array.dtype == bool and (array.view(np.uint8) > 1).any():
        raise BadFileError(f"the tensor {name!r:.80} has booleans that are not 0 or 1")
    value = array.view(type_.dtype).reshape(type_.shape)
    return value if value.shape else value[()]
