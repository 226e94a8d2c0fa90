"""The extension array by which pandas holds a traced column."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from pandas.api import extensions, indexers
from pandas.api.types import is_numeric_dtype, pandas_dtype

from fnad.core.errors import DtypeError, TracedValueError, for_want_of
from fnad.core.tracing import Tracer, without_derivatives
from fnad.core.types import DType
from fnad.numpy.handles.array import Array
from fnad.numpy.handles.convert import ArrayLike, as_array, concrete, handle, is_traced, read
from fnad.numpy.handles.known import unsupported
from fnad.numpy.labelled.statistics import accumulated, reduced


class TracedDtype(extensions.ExtensionDtype):  # type: ignore[misc]
    """One of NumPy's dtypes, for which NumPy itself also takes this."""

    _metadata = ("dtype",)
    na_value = np.nan

    def __init__(self, dtype: DType) -> None:
        self.dtype = dtype

    name = property(lambda self: f"traced[{self.dtype}]")
    kind = property(lambda self: self.dtype.kind)
    type = property(lambda self: self.dtype.type)
    itemsize = property(lambda self: self.dtype.itemsize)
    _is_numeric = property(lambda self: True)
    _is_boolean = property(lambda self: self.dtype.kind == "b")

    def __eq__(self, other: object) -> bool:
        return bool(self.dtype == (other.dtype if isinstance(other, TracedDtype) else other))

    def __hash__(self) -> int:
        return hash(self.dtype)

    @classmethod
    def construct_array_type(cls) -> Any:
        return Column

    def _get_common_dtype(self, dtypes: list[Any]) -> Any:
        if all(isinstance(each, TracedDtype | np.dtype) for each in dtypes):
            is_numeric = all(map(is_numeric_dtype, dtypes))
            return TracedDtype(np.result_type(*map(np.dtype, dtypes))) if is_numeric else None
        return None


class Element:
    """A traced number, in a form that pandas takes for a scalar."""

    def __init__(self, number: Array) -> None:
        self.number = number

    def __float__(self) -> float:
        return float(self.number)


numbers.Number.register(Element)


def bare(x: Any) -> Any:
    """The handle in a column or an element. Anything else stays as it is."""
    return x.data if type(x) is Column else x.number if type(x) is Element else x


def column(x: ArrayLike) -> Any:
    """What pandas is to hold for an array with one axis."""
    return Column(x) if is_traced(x) else np.asarray(x)


def _assembled(items: Any) -> ArrayLike:
    if isinstance(items := bare(items), Array) or getattr(items, "dtype", object) != object:  # noqa: E721
        return as_array(items)
    return handle(read([np.nan if x is None else bare(x) for x in items]))


def _operator(function: Callable[[Any, Any], Any], *, reflected: bool = False) -> Any:
    def method(self: Column, other: Any) -> Any:
        if isinstance(other, pd.Series | pd.DataFrame | pd.Index):
            return NotImplemented
        found = function(bare(other), self.data) if reflected else function(self.data, bare(other))
        return tuple(map(column, found)) if type(found) is tuple else column(found)

    return method


def _unary(function: Callable[[Any], Any]) -> Any:
    return lambda self: column(function(self.data))


class Column(extensions.ExtensionArray):  # type: ignore[misc]
    """A handle with one axis. NaN marks what is missing, as in a column of NumPy's floats."""

    __array_priority__ = 1000

    def __init__(self, data: ArrayLike) -> None:
        self.data = as_array(data)

    dtype = property(lambda self: TracedDtype(self.data.dtype))
    nbytes = property(lambda self: self.data.nbytes)

    def __len__(self) -> int:
        return len(self.data)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.data)

    # Making and moving.

    @classmethod
    def _from_sequence(cls, scalars: Any, *, dtype: Any = None, copy: bool = False) -> Column:
        data = _assembled(scalars)
        return cls(data.astype(data.dtype if dtype is None else np.dtype(dtype)))

    def _cast_pointwise_result(self, values: Any) -> Any:
        return column(_assembled(values))

    @classmethod
    def _concat_same_type(cls, to_concat: Sequence[Column]) -> Column:
        return cls(np.concatenate([each.data for each in to_concat]))

    def copy(self) -> Column:
        return Column(self.data.copy())

    def astype(self, dtype: Any, copy: bool = True) -> Any:
        dtype = pandas_dtype(dtype)
        if not (isinstance(dtype, TracedDtype | np.dtype) and is_numeric_dtype(dtype)):
            return pd.array(np.asarray(self), dtype)
        return Column(self.data.astype(np.dtype(dtype), copy=copy))

    def _key(self, key: Any) -> Any:
        if type(key) is tuple:
            (key,) = [each for each in key if each is not ...] or [slice(None)]
        return indexers.check_array_indexer(self, key)

    def __getitem__(self, key: Any) -> Any:
        found = self.data[self._key(key)]
        return Column(found) if np.ndim(found) else found

    def __setitem__(self, key: Any, value: Any) -> None:
        value = np.nan if value is None or value is pd.NA else bare(value)
        if not np.can_cast(np.result_type(value, self.data), self.data.dtype, "same_kind"):
            raise DtypeError(f"Invalid value for a column of dtype {self.data.dtype}")
        self.data[self._key(key)] = value

    def take(self, indices: Any, *, allow_fill: bool = False, fill_value: Any = None) -> Column:
        indices = np.asarray(indices, np.intp)
        if not (allow_fill and (indices < 0).any()):
            return Column(self.data[indices])
        fill = np.nan if fill_value is None else bare(fill_value)
        taken = self.data[indices] if len(self) else np.zeros(indices.shape, self.data.dtype)
        return Column(np.where(indices < 0, fill, taken))

    def shift(self, periods: int = 1, fill_value: Any = None) -> Column:
        sources = np.arange(len(self)) - periods
        sources[(sources < 0) | (sources >= len(self))] = -1
        return self.take(sources, allow_fill=True, fill_value=fill_value)

    # Leaving pandas.

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        if is_traced(self.data):
            problem = "It needs a plain array, which cannot hold them."
            raise for_want_of(TracedValueError(problem), [read(self.data)])
        return np.array(self.data, dtype)

    def _values_for_argsort(self) -> Any:
        return concrete(self.data, "An order")

    def _values_for_factorize(self) -> NoReturn:
        raise unsupported("Grouping or matching by a column")

    def _formatter(self, boxed: bool = False) -> Callable[[Any], str]:
        return str

    # Missing values.

    def isna(self) -> Any:
        return column(np.isnan(self.data))

    def interpolate(self, **options: Any) -> NoReturn:
        raise unsupported("Interpolation of a column")

    # Computing.

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if any(isinstance(x, pd.Series | pd.DataFrame | pd.Index) for x in inputs):
            return NotImplemented
        found = getattr(ufunc, method)(*map(bare, inputs), **kwargs)
        if type(found) is tuple:
            return tuple(map(column, found))
        return column(found) if np.ndim(found) == 1 else found

    def map(self, mapper: Any, na_action: str | None = None) -> Any:
        if not callable(mapper) or na_action:
            raise unsupported("A lookup, or `na_action`,")
        return column(_assembled([mapper(x) for x in self]))

    def round(self, decimals: int = 0, *args: Any, **kwargs: Any) -> Column:
        return Column(np.round(self.data, decimals))

    def any(self, **options: Any) -> Any:
        return self._reduce("any", **options)

    def all(self, **options: Any) -> Any:
        return self._reduce("all", **options)

    def _reduce(self, name: str, *, keepdims: bool = False, **options: Any) -> Any:
        found = reduced(name, self.data[None], **options)
        return Column(found) if keepdims else found[0]

    def _accumulate(self, name: str, *, skipna: bool = True, **_: Any) -> Column:
        return Column(accumulated(name, self.data, skipna=skipna))

    def _quantile(self, qs: Any, interpolation: Any) -> Column:
        return Column(np.nanquantile(self.data, qs, method=interpolation))

    def _groupby_op(self, *, how: str, ngroups: int, ids: Any, **options: Any) -> Column:
        """Each group becomes a row of a matrix, and shorter ones are padded."""
        (kept,) = np.nonzero(ids >= 0)
        places = ids[kept], pd.Series(kept).groupby(ids[kept]).cumcount().to_numpy()
        members = np.full((ngroups, places[1].max(initial=0) + 1), -1)
        members[places] = kept
        rows, belongs = self.data[members], members >= 0
        if not how.startswith("cum"):
            return Column(reduced(how, rows, belongs, **options))
        totals = accumulated(how, rows, belongs, skipna=options.get("skipna", True))
        sources = np.full(len(self), -1)
        sources[kept] = np.ravel_multi_index(places, members.shape)
        return Column(totals.ravel()).take(sources, allow_fill=True)


def is_hidden(x: Any) -> bool:
    """Whether it is a column whose values `jit` or `vmap` hides."""
    return type(x) is Column and isinstance(without_derivatives(read(x.data)), Tracer)


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor"):
    _function = getattr(operator, f"__{_name}__")
    setattr(Column, f"__{_name}__", _operator(_function))
    setattr(Column, f"__r{_name}__", _operator(_function, reflected=True))
for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    setattr(Column, f"__{_name}__", _operator(getattr(operator, _name)))
for _name in ("neg", "pos", "abs", "invert"):
    setattr(Column, f"__{_name}__", _unary(getattr(operator, _name)))
