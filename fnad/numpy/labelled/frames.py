"""Series and DataFrames with traced columns. This module is a `Labelling`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import numpy as np
import pandas as pd

from fnad.core.errors import ShapeError
from fnad.core.types import is_inexact, is_numeric
from fnad.numpy.handles.array import Array
from fnad.numpy.handles.convert import ArrayLike, as_array, handle, is_traced, read
from fnad.numpy.handles.known import expose, unsupported
from fnad.numpy.labelled.columns import Column, Element, bare, column, is_hidden
from fnad.numpy.labelled.refusals import refusing_by_name

CLASSES = pd.Series, pd.DataFrame
Labelled = Any


def _arrays(x: Labelled) -> list[Any]:
    """The array of each column, as pandas holds it."""
    return [x._values] if x.ndim == 1 else list(x._iter_column_arrays())


def _holds_numbers(array: Any) -> bool:
    return type(array) is Column or (type(array) is np.ndarray and is_numeric(array.dtype))


def _like(model: Labelled, arrays: Sequence[Any]) -> Labelled:
    """An object with the labels of `model`, and these arrays for columns."""
    if model.ndim == 1:
        return model._constructor(arrays[0], model.index, name=model.name, copy=False)
    frame = model._constructor(dict(enumerate(arrays)), model.index, copy=False)
    frame.columns = model.columns
    return frame


def _set_arrays(x: Labelled, arrays: Sequence[Any]) -> None:
    for i, (old, new) in enumerate(zip(_arrays(x), arrays)):
        if new is not old and Column in (type(old), type(new)):
            x._update_inplace(_like(x, [new])) if x.ndim == 1 else x.isetitem(i, new)


def values_of(x: Labelled) -> ArrayLike:
    if not handles_in(x):
        return np.asarray(x)
    columns = [as_array(each.data if type(each) is Column else each) for each in _arrays(x)]
    return columns[0].copy() if x.ndim == 1 else np.stack(columns, 1)


def handles_in(x: Labelled) -> list[Array]:
    return [block.values.data for block in x._mgr.blocks if type(block.values) is Column]


def replace_handles(x: Labelled, arrays: Sequence[ArrayLike]) -> None:
    new = {id(old): column(each) for old, each in zip(handles_in(x), arrays) if each is not old}
    _set_arrays(x, [new.get(id(bare(each)), each) for each in _arrays(x)])


def _is_one_array(x: Labelled) -> bool:
    arrays = _arrays(x)
    return all(map(_holds_numbers, arrays)) and len({bare(each).dtype for each in arrays}) == 1


def _is_taken(x: Labelled) -> list[bool]:
    """Integers and strings in a table are mostly keys, which stay with the labels."""
    return [_holds_numbers(a) and (type(a) is Column or is_inexact(a.dtype)) for a in _arrays(x)]


def take_apart(x: Labelled) -> tuple[list[ArrayLike], Labelled]:
    arrays, is_whole = _arrays(x), _is_one_array(x)
    taken = [True] * len(arrays) if is_whole else _is_taken(x)
    blank = np.broadcast_to(np.float64(0), len(x))
    model = _like(x, [blank if flag else each.copy() for each, flag in zip(arrays, taken)])
    model.attrs = {"whole": is_whole}
    return [values_of(x)] if is_whole else [bare(a) for a, t in zip(arrays, taken) if t], model


def put_together(model: Labelled, arrays: Sequence[ArrayLike]) -> Any:
    if model.attrs["whole"]:
        (values,) = arrays
        if not (isinstance(values, np.ndarray) and values.shape == model.shape):
            return values
        return _like(model, list(map(column, [values] if model.ndim == 1 else values.T)))
    taken, rest = _is_taken(model), iter(arrays)
    if not all(isinstance(x, np.ndarray) and x.shape == (len(model),) for x in arrays):
        return dict(zip(model.columns[taken], arrays))
    return _like(
        model, [column(next(rest)) if t else a.copy() for a, t in zip(_arrays(model), taken)]
    )


def are_same(a: Labelled, b: Labelled) -> bool:
    if type(a) is not type(b) or a.attrs != b.attrs or (a.ndim == 1 and a.name != b.name):
        return False
    return all(x.identical(y) for x, y in zip(a.axes, b.axes)) and bool(a.equals(b))


def elementwise(function: Callable[..., Any], operands: Sequence[Any]) -> Any:
    operands = list(operands)
    first, *others = (i for i, x in enumerate(operands) if isinstance(x, CLASSES))
    if len(others) > 1 or any(operands[i].ndim != operands[first].ndim for i in others):
        raise unsupported("A function of a Series and a DataFrame, or of three of them,")
    name = getattr(operands[first], "name", None)
    for i in others:
        name = name if operands[i].ndim == 1 and name == operands[i].name else None
        operands[first], operands[i] = operands[first].align(operands[i])
    model = operands[first].rename(name) if operands[first].ndim == 1 else operands[first]

    def by_columns(x: Any) -> Sequence[Any]:
        if isinstance(x, CLASSES):
            return list(map(bare, _arrays(x)))
        if not np.ndim(x):
            return [x] * len(_arrays(model))
        if np.broadcast_shapes(np.shape(x), model.shape) != model.shape:
            raise ShapeError(
                f"An array of shape {np.shape(x)} does not fit labels of {model.shape}"
            )
        x = np.broadcast_to(as_array(x), model.shape)
        return [x] if model.ndim == 1 else list(x.T)

    found = [function(*each) for each in zip(*map(by_columns, operands))]
    if found and type(found[0]) is tuple:
        return tuple(_like(model, list(map(column, each))) for each in zip(*found))
    return _like(model, list(map(column, found)))


# Methods that pandas carries out on plain arrays, whatever a column's own class can do.


def _to_numpy(
    x: Labelled, dtype: Any = None, copy: bool = False, na_value: Any = None
) -> ArrayLike:
    values = values_of(x)
    values = values if na_value is None else _filled(values, na_value)
    return values if dtype is None else values.astype(dtype)


def _transpose(x: Labelled, *_: Any, **__: Any) -> Labelled:
    if x.ndim == 1:
        return x
    return _like(pd.DataFrame(index=x.columns, columns=x.index), list(map(column, values_of(x))))


def _matched(x: Labelled, other: Any, fill: Any = np.nan) -> Any:
    """`other`, with the labels of `x` if it has any."""
    other = other(x) if callable(other) else other
    if not isinstance(other, CLASSES):
        return other
    if other.ndim != x.ndim:
        raise unsupported("Matching a Series with a DataFrame here")
    return values_of(other.reindex(**dict(zip(("index", "columns"), x.axes)), fill_value=fill))


def _where(x: Labelled, cond: Any, other: Any = np.nan) -> Labelled:
    return elementwise(np.where, [_matched(x, cond, False), x, _matched(x, other)])


def _mask(x: Labelled, cond: Any, other: Any = np.nan) -> Labelled:
    return elementwise(np.where, [_matched(x, cond, True), _matched(x, other), x])


def _fillna(x: Labelled, value: Any) -> Labelled:
    if isinstance(value, dict | pd.Series) and x.ndim == 2:
        value = handle(read([value.get(name, np.nan) for name in x.columns]))
    return elementwise(_filled, [x, _matched(x, value)])


def _filled(array: Any, value: Any) -> Any:
    is_numbers = isinstance(array, Array) or _holds_numbers(array)
    return np.where(np.isnan(array), value, array) if is_numbers else array


def _clip(x: Labelled, lower: Any = None, upper: Any = None, out: None = None) -> Labelled:
    """A bound that is NaN is no bound."""
    for bound, limit, extreme in ((lower, np.maximum, -np.inf), (upper, np.minimum, np.inf)):
        if (bound := _matched(x, bound)) is not None:
            is_float = np.result_type(bound if np.ndim(bound) == 0 else as_array(bound)).kind == "f"
            is_number = type(bound) is float and bound == bound
            bound = (
                np.where(np.isnan(bound), extreme, bound) if is_float and not is_number else bound
            )
            x = elementwise(limit, [x, bound])
    return x


def _dot(x: Labelled, other: Any) -> Any:
    is_labelled = isinstance(other, CLASSES)
    if is_labelled and len(x.axes[-1].symmetric_difference(other.index)):
        raise ShapeError("matrices are not aligned")
    found = values_of(x) @ (values_of(other.reindex(x.axes[-1])) if is_labelled else other)
    axes = [
        *x.axes[:-1],
        *(other.axes[1:] if is_labelled else map(pd.RangeIndex, np.shape(other)[1:])),
    ]
    if not axes or (x.ndim == 1 and not is_labelled):
        return found
    return call(CLASSES[len(axes) - 1], (found, *axes), {})


def _rmatmul(x: Labelled, other: Any) -> Any:
    found = _dot(_transpose(x), np.transpose(other))
    return _transpose(found) if isinstance(found, CLASSES) else found.T


def _set_where(x: Labelled, key: Any, value: Any) -> None:
    if np.ndim(value) and not isinstance(value, CLASSES):
        raise unsupported("Assigning an array under a hidden mask")
    _set_arrays(x, _arrays(_mask(x, key, value)))


_METHODS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(["values", "to_numpy", "__array__"], _to_numpy),
    **dict.fromkeys(["T", "transpose"], _transpose),
    **dict.fromkeys(["dot", "__matmul__"], _dot),
    "__rmatmul__": _rmatmul,
    "where": _where,
    "mask": _mask,
    "clip": _clip,
    "fillna": _fillna,
    "tolist": lambda x: values_of(x).tolist(),
    "item": lambda x: values_of(x).item(),
}


# Calls of pandas' own code.


def _subject(x: Any) -> Any:
    """What an indexer, a grouping or a window was made from."""
    is_ours = type(x).__module__.startswith("pandas.") and not isinstance(x, CLASSES)
    return getattr(x, "obj", x) if is_ours else x


def _is_traced(x: Any) -> bool:
    if isinstance(x, dict | list | tuple):
        return any(map(_is_traced, x.values() if isinstance(x, dict) else x))
    return bool(handles_in(x)) if isinstance(x := _subject(x), CLASSES) else is_traced(bare(x))


def _is_number(x: Any) -> bool:
    return isinstance(bare(x), np.generic | int | float | complex)


def _lifted(x: Any) -> Any:
    """An argument in a form that pandas can hold."""
    if type(x) is list and is_traced(x) and all(map(_is_number, x)):
        return Column(handle(read(x)))
    if type(x) in (list, tuple):
        return type(x)(map(_lifted, x))
    if type(x) is dict:
        return {key: _lifted(each) for key, each in x.items()}
    if not isinstance(x, Array):
        return x
    if not is_traced(x):
        return expose(x)
    if x.ndim > 1:
        raise unsupported("An array with several axes as this argument")
    return Column(x.copy()) if x.ndim else Element(x)


def _with_columns(x: Labelled) -> list[Any]:
    """Its arrays, with those of numbers as columns that can meet or take traced values."""
    return [
        Column(a.copy()) if _holds_numbers(a) and type(a) is not Column else a for a in _arrays(x)
    ]


def _lowered_array(array: Any) -> Any:
    if type(array) is Column:
        return array if is_traced(array.data) else np.array(array.data)
    has_numbers = array.dtype == object and any(isinstance(x, Array | Element) for x in array)
    if has_numbers and all(map(_is_number, array)):
        return Column._from_sequence(array)
    return array


def _lowered(result: Any) -> Any:
    """A result with handles in the place of what only pandas was to see."""
    if type(result) is tuple:
        return tuple(map(_lowered, result))
    if isinstance(result, CLASSES):
        _set_arrays(result, list(map(_lowered_array, _arrays(result))))
    return bare(result)


def _constructed(kind: Any, data: Any = None, *args: Any, **kwargs: Any) -> Labelled:
    """A Series or a DataFrame of a traced array or number, which pandas would not spread out."""
    is_array = isinstance(data, Array | list | tuple) and is_traced(data)
    if is_array and np.ndim(data := handle(read(data))) != 1:
        model = kind(np.zeros(data.shape) if data.shape else 0.0, *args, **kwargs)
        return elementwise(lambda _, x: np.broadcast_to(x, len(model)).copy(), [model, data])
    if type(data) is dict and is_traced(values := list(data.values())):
        if issubclass(kind, pd.Series):
            return kind(_lifted(values), list(data)).pipe(kind, *args, **kwargs)
        model = kind(
            {k: 0.0 if is_traced(x) and not np.ndim(x) else _lifted(x) for k, x in data.items()},
            *args,
            **kwargs,
        )
        return _assigned(model, {k: x for k, x in data.items() if is_traced(x) and not np.ndim(x)})
    return kind(_lifted(data), *args, **kwargs)


def _set_column(frame: Labelled, name: Any, value: Any) -> None:
    is_number = is_traced(value) and not np.ndim(value)
    frame[name] = _lifted(np.broadcast_to(value, len(frame)) if is_number else value)


def _assigned(frame: Labelled, columns: dict[Any, Any]) -> Labelled:
    for name, value in columns.items():
        _set_column(frame, name, value(frame) if callable(value) else value)
    return frame


def written_by(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    is_operator = name.startswith("__i") and hasattr(pd.Series, f"__{name[3:]}")
    changes = name in ("__setitem__", "__delitem__", "__setattr__", "insert", "pop", "update")
    if args and (is_operator or changes or kwargs.get("inplace")):
        return subject if isinstance(subject := _subject(args[0]), CLASSES) else None
    return None


def call(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    name = getattr(function, "__name__", "")
    has_callback = any(
        type(x) is FunctionType or hasattr(x, "__wrapped__") for x in (*args, *kwargs.values())
    )
    if not (has_callback or _is_traced([args, kwargs])):
        return function(*_lifted(tuple(args)), **_lifted(kwargs))
    with refusing_by_name(function):
        if isinstance(function, type) and issubclass(function, CLASSES):
            return _constructed(function, *args, **kwargs)
        if args and isinstance(args[0], CLASSES):
            own = _own_method(name, *args, **kwargs)
            if own is not None:
                return own()
        return _lowered(_call_lifted(function, name, args, kwargs))


def _own_method(name: str, x: Labelled, /, *args: Any, **kwargs: Any) -> Callable[[], Any] | None:
    if name == "assign":
        return lambda: _assigned(x.copy(), kwargs)
    if name == "__setitem__" and x.ndim == 2 and pd.api.types.is_scalar(args[0]):
        return functools.partial(_set_column, x, *args)
    if name == "__setitem__":
        key = args[0]
        if any(map(is_hidden, _arrays(key) if isinstance(key, CLASSES) else [_lifted(key)])):
            return functools.partial(_set_where, x, *args)
    if name in _METHODS and _is_traced([x, args, kwargs]):
        if kwargs.pop("inplace", False):
            return lambda: _set_arrays(x, _arrays(_METHODS[name](x, *args, **kwargs)))
        if kwargs.pop("axis", None) is not None and x.ndim > 1:
            raise unsupported("The keyword `axis`")
        if unknown := kwargs.keys() - inspect.signature(_METHODS[name]).parameters.keys():
            raise unsupported(f"The keyword `{unknown.pop()}`")
        return functools.partial(_METHODS[name], x, *args, **kwargs)
    return None


def _call_lifted(function: Any, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    takes_traced = _is_traced([args[1:], kwargs])
    args, kwargs = list(_lifted(tuple(args))), _lifted(kwargs)
    if (target := written_by(name, args, kwargs)) is not None:
        if takes_traced:
            _set_arrays(target, _with_columns(target))
        try:
            return function(*args, **kwargs)
        finally:
            _lowered(target)
    if takes_traced and isinstance(args[0], CLASSES):
        args[0] = _like(args[0], _with_columns(args[0]))
    return function(*args, **kwargs)
