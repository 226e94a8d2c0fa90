"""xarray's objects with traced data. This module is a `Labelling`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import xarray as xr
from numpy.lib.mixins import NDArrayOperatorsMixin

from fnad.core.errors import TracedValueError, for_want_of
from fnad.core.types import is_inexact
from fnad.numpy.handles.array import Array
from fnad.numpy.handles.convert import ArrayLike, as_array, is_traced, read
from fnad.numpy.handles.known import expose, unsupported
from fnad.numpy.labelled.refusals import refusing_by_name

CLASSES = xr.DataArray, xr.Dataset, xr.Variable
Labelled = Any


class Duck(NDArrayOperatorsMixin):
    """A handle as a duck array. xarray would convert a handle, which passes for NumPy's own."""

    def __init__(self, array: Array) -> None:
        self.array = array

    # xarray looks for these on the class, where `__getattr__` would not show them.
    shape = property(lambda self: self.array.shape)
    dtype = property(lambda self: self.array.dtype)
    real = property(lambda self: _duck(self.array.real))
    imag = property(lambda self: _duck(self.array.imag))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if any(isinstance(x, CLASSES) for x in inputs):
            return NotImplemented
        return _on_handles(getattr(ufunc, method), *inputs, **kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return _on_handles(function, *args, **kwargs)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        problem = "It needs a plain array, which cannot hold them."
        raise for_want_of(TracedValueError(problem), [read(self.array)])

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "array":
            raise AttributeError(name)
        found = getattr(self.array, name)
        return functools.partial(_on_handles, found) if callable(found) else _ducks(found)

    def __getitem__(self, key: Any) -> Any:
        return _ducks(as_array(self.array)[_handles(key)])

    def __setitem__(self, key: Any, value: Any) -> None:
        self.array[_handles(key)] = _handles(value)

    def __len__(self) -> int:
        return len(self.array)

    def __bool__(self) -> bool:
        return bool(self.array)

    def __copy__(self, *memo: Any) -> Duck:
        return Duck(self.array.copy())

    __deepcopy__ = __copy__

    def __repr__(self) -> str:
        return repr(self.array)


def _mapped(function: Callable[[Any], Any], x: Any) -> Any:
    if type(x) is dict:
        return {key: _mapped(function, each) for key, each in x.items()}
    is_sequence = type(x) in (list, tuple)
    return type(x)(_mapped(function, each) for each in x) if is_sequence else function(x)


def _duck(x: Any) -> Any:
    return (Duck(x) if is_traced(x) else expose(x)) if isinstance(x, Array) else x


_ducks = functools.partial(_mapped, _duck)
_handles = functools.partial(_mapped, lambda x: x.array if type(x) is Duck else x)


def _on_handles(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return _ducks(function(*_handles(args), **_handles(kwargs)))


def _variables(x: Labelled) -> list[Any]:
    if isinstance(x, xr.Dataset):
        return [x.variables[name] for name in x.data_vars]
    return [getattr(x, "variable", x)]


def _with_data(model: Labelled, arrays: Sequence[Any]) -> Labelled:
    is_set = isinstance(model, xr.Dataset)
    return model.copy(False, dict(zip(model.data_vars, arrays)) if is_set else arrays[0])


def values_of(x: Labelled) -> ArrayLike:
    return _handles(x.data) if handles_in(x) and not isinstance(x, xr.Dataset) else np.asarray(x)


def handles_in(x: Labelled) -> list[Array]:
    return [each._data.array for each in _variables(x) if type(each._data) is Duck]


def replace_handles(x: Labelled, arrays: Sequence[ArrayLike]) -> None:
    traced = [each for each in _variables(x) if type(each._data) is Duck]
    for variable, array in zip(traced, arrays):
        if array is not variable._data.array:
            variable.data = _duck(array)


def _is_taken(x: Labelled) -> list[bool]:
    is_set = isinstance(x, xr.Dataset)
    return [
        type(v._data) is Duck or is_inexact(v.dtype) or (not is_set and v.dtype.kind in "biu")
        for v in _variables(x)
    ]


def take_apart(x: Labelled) -> tuple[list[ArrayLike], Labelled]:
    pairs = list(zip(_variables(x), _is_taken(x)))
    blanks = [np.broadcast_to(np.float64(0), v.shape) if t else v.data.copy() for v, t in pairs]
    return [values_of(v) for v, is_taken in pairs if is_taken], _with_data(x, blanks)


def put_together(model: Labelled, arrays: Sequence[ArrayLike]) -> Any:
    pairs, rest = list(zip(_variables(model), _is_taken(model))), iter(arrays)
    shapes = [
        getattr(x, "shape", None) if isinstance(x, np.ndarray | np.generic) else None
        for x in arrays
    ]
    if shapes == [v.shape for v, is_taken in pairs if is_taken]:
        return _with_data(model, [_duck(next(rest)) if t else v.data.copy() for v, t in pairs])
    if not isinstance(model, xr.Dataset):
        return arrays[0]
    return {name: next(rest) for name, (_, is_taken) in zip(model.data_vars, pairs) if is_taken}


def are_same(a: Labelled, b: Labelled) -> bool:
    dtypes = [[each.dtype for each in _variables(x)] for x in (a, b)]
    return type(a) is type(b) and dtypes[0] == dtypes[1] and bool(a.identical(b))


def elementwise(function: Callable[..., Any], operands: Sequence[Any]) -> Any:
    return function(*_ducks(tuple(operands)))


def written_by(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    is_operator = name.startswith("__i") and hasattr(xr.DataArray, f"__{name[3:]}")
    if not (args and (is_operator or name in ("__setitem__", "__delitem__", "update"))):
        return None
    target = getattr(args[0], "data_array", args[0]) if name == "__setitem__" else args[0]
    return target if isinstance(target, CLASSES) else None


def _is_traced(x: Any) -> bool:
    found: list[bool] = []
    _mapped(
        lambda y: found.append(bool(handles_in(y) if isinstance(y, CLASSES) else is_traced(y))), x
    )
    return any(found)


_METHODS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(["values", "to_numpy", "__array__"], values_of),
    "item": lambda x: values_of(x).item(),
}


def call(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    name = getattr(function, "__name__", "")
    if name in _METHODS and len(args) == 1 and isinstance(args[0], CLASSES) and handles_in(args[0]):
        return _METHODS[name](args[0])
    with refusing_by_name(function):
        target = written_by(name, args, kwargs)
        is_new_variable = isinstance(target, xr.Dataset) and not name.startswith("__i")
        is_in_place = target is not None and not is_new_variable
        is_plain = is_in_place and len(handles_in(target)) < len(_variables(target))
        if is_plain and _is_traced([args[1:], kwargs]):
            raise unsupported("Writing to plain data, which other objects may share,")
        if name == "apply_ufunc":  # Its function is given the data, and gives it.
            args = [functools.partial(_on_handles, args[0]), *args[1:]]
        return _handles(function(*_ducks(tuple(args)), **_ducks(kwargs)))
