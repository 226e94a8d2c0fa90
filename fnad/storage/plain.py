"""Plain data as JSON, and the limits that a file must keep to."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import numpy as np

from fnad.core.errors import InvalidValueError, UnsupportedError
from fnad.core.lengths import RUN_TIME, Length
from fnad.core.program import Program
from fnad.core.types import ArrayType, DType
from fnad.storage.outlines import Described

Json: TypeAlias = Any
_Kind = TypeVar("_Kind")

MOST_NESTING = 32
MOST_AXES = 64
# Together with the limit on a graph's values, this keeps every offset and total within 64 bits.
MOST_ARRAY_BYTES = 2**42

_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_INEXACT = ["float16", "bfloat16", "float32", "float64", "complex64", "complex128"]
_DTYPE_NAMES = frozenset({"bool", *_INTEGERS, *_INEXACT})


class BadFileError(InvalidValueError):
    """Why a file is refused, as a clause. Whoever loads or saves it adds which file that is."""


def malformed(what: str, data: Json) -> BadFileError:
    return BadFileError(f"{what} is malformed: {data!r:.80}")


def beyond_limit(what: str, limit: int) -> BadFileError:
    return BadFileError(f"it goes past the limit of {limit:,} {what}")


def exactly(kind: type[_Kind], data: Json, what: str) -> _Kind:
    """`data`, which must be of this very type: a bool is not an int."""
    if type(data) is not kind:
        raise malformed(what, data)
    return data


def deeper(depth: int) -> int:
    if depth >= MOST_NESTING:
        raise beyond_limit("levels of nesting", MOST_NESTING)
    return depth + 1


def encode_dtype(dtype: DType) -> str:
    if dtype.name not in _DTYPE_NAMES:
        raise UnsupportedError(f"A file cannot hold the dtype {dtype}: convert it first.")
    return dtype.name


def decode_dtype(data: Json) -> DType:
    if (name := exactly(str, data, "a dtype")) not in _DTYPE_NAMES:
        raise malformed("a dtype", data)
    if name == "bfloat16":
        import ml_dtypes  # noqa: F401  (It teaches NumPy the name.)
    return np.dtype(name)


def encode_type(type_: ArrayType) -> Json:
    return [
        encode_dtype(type_.dtype),
        *(None if type(n) is Length else int(n) for n in type_.shape),
    ]


def decode_type(data: Json, *, may_vary: bool = False) -> ArrayType:
    """If it `may_vary`, null stands for a length that is known only at run time."""
    fixed = [n for n in exactly(list, data, "a type")[1:] if not (may_vary and n is None)]
    if not data or not all(type(n) is int and n >= 0 for n in fixed):
        raise malformed("a type", data)
    dtype, shape = decode_dtype(data[0]), tuple(RUN_TIME if n is None else n for n in data[1:])
    if len(shape) > MOST_AXES:
        raise beyond_limit("axes", MOST_AXES)
    if math.prod(filter(None, fixed)) * dtype.itemsize > MOST_ARRAY_BYTES:
        raise beyond_limit("bytes in one array", MOST_ARRAY_BYTES)
    return ArrayType(shape, dtype)


def encode(value: Any, number_of: Callable[[Program], int] | None = None) -> Json:
    """`value` as JSON. `number_of` gives the place of a program in the file."""
    match value:
        case Described():
            return {"described": str(value)}
        case np.generic():
            return {"scalar": [encode_dtype(value.dtype), value.tobytes().hex()]}
        case None | bool() | int() | str():
            return value
        case float():
            return {"float": value.hex()}
        case complex():
            return {"complex": [value.real.hex(), value.imag.hex()]}
        case bytes():
            return {"bytes": value.hex()}
        case range():
            return {"range": [value.start, value.stop, value.step]}
        case np.dtype():
            return {"dtype": encode_dtype(value)}
        case tuple():
            return [encode(item, number_of) for item in value]
        case list():
            return {"list": encode(tuple(value), number_of)}
        case dict():
            return {"dict": encode(tuple(value.items()), number_of)}
        case Length() if number_of:
            return {"length": None}
        case Program() if number_of:
            return {"program": number_of(value)}
    raise UnsupportedError(f"A {type(value).__name__} cannot be saved.")


def decode(data: Json, program: Callable[[int], Program] | None = None, depth: int = 0) -> Any:
    """The inverse of `encode`."""
    match data:
        case None | bool() | int() | str():
            return data
        case list():
            return tuple(decode(item, program, deeper(depth)) for item in data)
        case {"list": list(items)}:
            return list(decode(items, program, depth))
        case {"dict": list(pairs)}:
            return dict(decode(pairs, program, depth))
        case {"described": str(text)}:
            return Described(text)
        case {"scalar": [dtype, str(digits)]}:
            (scalar,) = np.frombuffer(bytes.fromhex(digits), decode_dtype(dtype))
            return scalar
        case {"float": str(digits)}:
            return float.fromhex(digits)
        case {"complex": [str(real), str(imaginary)]}:
            return complex(float.fromhex(real), float.fromhex(imaginary))
        case {"bytes": str(digits)}:
            return bytes.fromhex(digits)
        case {"range": [_, _, _] as bounds}:
            return _range(range(*[exactly(int, bound, "a range") for bound in bounds]))
        case {"dtype": name}:
            return decode_dtype(name)
        case {"length": None} if program:
            return RUN_TIME
        case {"program": number} if program:
            return program(exactly(int, number, "a program's number"))
    raise malformed("a value", data)


def _range(span: range) -> range:
    """An equal range with small bounds: a short one could hide a step that overflows 64 bits."""
    return span if span[1:] else range(span[0], span[0] + 1) if span else range(0)
