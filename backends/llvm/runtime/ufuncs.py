"""Finds the C functions behind NumPy's and SciPy's ufuncs, for generated code to call."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from importlib import import_module
from typing import NamedTuple

import numpy as np

from fnad.backends.llvm.runtime.layouts import UfuncFields, require_known_layouts
from fnad.backends.llvm.symbols import locates
from fnad.core.types import DType
from fnad.primitives.elementwise import UFUNC_PRIMITIVES
from fnad.primitives.special.scipy_ufuncs import ORIGINS, UFUNC_MODULE


class InnerLoop(NamedTuple):
    """`void loop(char **arrays, intp *lengths, intp *steps, void *data)`. It needs no GIL."""

    address: int
    data: int
    results: list[DType]


@locates
def _pointer(module: str, name: str, field: str, loop: int) -> int:
    require_known_layouts()
    pointers = getattr(UfuncFields.from_address(id(getattr(import_module(module), name))), field)
    return int(pointers[loop]) if pointers else 0


def _inner_loop(module: str, name: str, operands: Sequence[DType]) -> InnerLoop | None:
    for number, types in enumerate(getattr(import_module(module), name).types):
        inputs, outputs = (list(map(np.dtype, x)) for x in types.split("->"))
        if inputs == list(operands) and (address := _pointer(module, name, "functions", number)):
            return InnerLoop(address, _pointer(module, name, "data", number), outputs)
    return None


@cache
def elementwise_loop(name: str, *operands: DType) -> tuple[InnerLoop, int] | None:
    """The loop that does the primitive `name`, and which of its results is the primitive's."""
    for primitive, (function, result) in ORIGINS.items():
        if primitive.name == name:
            loop = _inner_loop(UFUNC_MODULE, function, operands)
            return loop and (loop, result or 0)
    is_numpys = any(primitive.name == name for primitive in UFUNC_PRIMITIVES.values())
    loop = _inner_loop("numpy", name, operands) if is_numpys else None
    return loop and (loop, 0)


@cache
def fft_loop(name: str, *operands: DType) -> InnerLoop | None:
    """A transform's loop. It is None if this version of NumPy keeps its transforms elsewhere."""
    ufunc = getattr(getattr(np.fft, "_pocketfft_umath", None), name, None)
    if not isinstance(ufunc, np.ufunc) or ufunc.signature not in ("(n),()->(m)", "(m),()->(n)"):
        return None
    return _inner_loop("numpy.fft._pocketfft_umath", name, operands)
