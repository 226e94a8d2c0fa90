"""Arrays of other libraries that mean more than their elements: labels, units, missing values.

Such an array is never taken as its values in passing. Those of pandas and xarray are *labelled*:
they stay objects of their own library, and hold traced data. Any other is left to its own hooks.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, Protocol

import numpy as np

from fnad.core.classes import once_for_each_class
from fnad.core.libraries import load_implementations

LABELLING_PACKAGES = "pandas", "xarray"
# Their arrays have NumPy's hooks, and mean what NumPy's do. So does an index of pandas.
_PLAIN_PACKAGES = "cupy", "dask", "pandas", "fnad"


class Labelling(Protocol):
    """What fnad needs of a library of labelled arrays. Each has a module in `labelled/`."""

    CLASSES: tuple[type, ...]

    def values_of(self, labelled: Any, /) -> Any:
        """What `np.asarray` gives, as a handle if that is traced."""

    def handles_in(self, labelled: Any, /) -> list[Any]:
        """The handles that hold its data, where that is not plain."""

    def replace_handles(self, labelled: Any, arrays: Sequence[Any], /) -> None:
        """Put these arrays, plain or not, in the places of `handles_in(labelled)`."""

    def take_apart(self, labelled: Any, /) -> tuple[list[Any], Any]:
        """Its arrays of numbers, and a model: an object that has all else of it."""

    def put_together(self, model: Any, arrays: Sequence[Any], /) -> Any:
        """The inverse of `take_apart`. Arrays that do not fit the labels are given bare."""

    def are_same(self, a: Any, b: Any, /) -> bool:
        """Whether no function could tell two objects with plain data apart."""

    def elementwise(self, function: Callable[..., Any], operands: Sequence[Any], /) -> Any:
        """A ufunc or an operator on operands of which some are labelled."""

    def call(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any], /) -> Any:
        """A function, method or class of the library, on arguments that may be traced."""

    def written_by(self, name: str, args: Sequence[Any], kwargs: dict[str, Any], /) -> Any:
        """The labelled object that a call of the method `name` changes, or None."""


def package_of(module: Hashable) -> str:
    return str(module).partition(".")[0]


def labelling_in(package: str) -> Labelling:
    return load_implementations(package)


@once_for_each_class
def labelling_of(kind: type) -> Labelling | None:
    """The library whose labelled arrays the instances of `kind` are."""
    for package in {package_of(base.__module__) for base in kind.__mro__}:
        if package in LABELLING_PACKAGES and issubclass(kind, labelling_in(package).CLASSES):
            return labelling_in(package)
    return None


@once_for_each_class
def has_own_meaning(kind: type) -> bool:
    """Whether NumPy would hand its work on an instance of `kind` to that."""
    if labelling_of(kind):
        return True
    if issubclass(kind, np.ndarray) or package_of(kind.__module__) in _PLAIN_PACKAGES:
        return False
    has_hooks = getattr(kind, "__array_ufunc__", None) or hasattr(kind, "__array_function__")
    return bool(has_hooks) and not hasattr(kind, "__array_namespace__")


def first_with_own_meaning(operands: Iterable[Any]) -> Any:
    """The first such operand, looking into lists and tuples too. None if there is none."""
    for x in operands:
        if has_own_meaning(kind := type(x)):
            return x
        if kind in (list, tuple) and (found := first_with_own_meaning(x)) is not None:
            return found
    return None


def without_labels(x: Any) -> Any:
    """`x`, with the values of any labelled array in its place, in lists and tuples too."""
    if type(x) in (list, tuple):
        return type(x)(map(without_labels, x))
    labelling = labelling_of(type(x))
    return labelling.values_of(x) if labelling else x


def holds_handles(x: object) -> bool:
    """Whether `x` is a labelled array with traced data."""
    labelling = labelling_of(type(x))
    return bool(labelling and labelling.handles_in(x))


class AxisLabels:
    """All of a labelled array but its numbers."""

    def __init__(self, labelling: Labelling, model: Any) -> None:
        self._labelling, self._model = labelling, model

    def on(self, arrays: Iterable[Any]) -> Any:
        """A labelled array with these numbers."""
        return self._labelling.put_together(self._model, list(arrays))

    def __eq__(self, other: object) -> bool:
        return type(other) is AxisLabels and self._labelling.are_same(self._model, other._model)

    def __hash__(self) -> int:
        return hash(type(self._model))

    def __repr__(self) -> str:
        return f"the labels of a {type(self._model).__name__}"


def taken_apart(labelled: Any) -> tuple[list[Any], AxisLabels]:
    labelling = labelling_of(type(labelled))
    assert labelling
    arrays, model = labelling.take_apart(labelled)
    return arrays, AxisLabels(labelling, model)


def calls_a_method(function: Any, kind: type) -> bool:
    """Whether a function of NumPy's leaves its work to a method of `kind`, as `np.mean` does."""
    code = getattr(function, "__code__", None)
    if code is None or not code.co_filename.endswith("fromnumeric.py"):
        return False
    defers = {"_wrapfunc", "_wrapreduction", "_wrapreduction_any_all", "_methods"}
    named = (name for name in (*code.co_consts, *code.co_names) if type(name) is str)
    has_method = any(hasattr(kind, name) and hasattr(np.ndarray, name) for name in named)
    return has_method and not defers.isdisjoint(code.co_names)


class WithTracedMethods:
    """A labelled array for one of NumPy's functions that only calls a method of its argument."""

    def __init__(self, labelled: Any) -> None:
        self._labelled = labelled

    def __getattr__(self, name: str) -> Any:
        labelling, method = labelling_of(type(self._labelled)), getattr(type(self._labelled), name)
        assert labelling
        return lambda *args, **kwargs: labelling.call(method, (self._labelled, *args), kwargs)
