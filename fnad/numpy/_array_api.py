"""The Array API namespace of a traced array: `fnad.numpy`, and what the standard asks besides."""

from __future__ import annotations

import builtins
import importlib
from typing import Any

import numpy as np

from fnad.core.tracing import running_traces
from fnad.numpy import _names
from fnad.numpy.handles.convert import ArrayLike, as_array

__all__ = _names.PUBLIC
__array_api_version__ = np.__array_api_version__


class __array_namespace_info__:
    """NumPy's answers, except that under jit and vmap no shape may depend on values."""

    def capabilities(self) -> dict[str, Any]:
        # Once it has been looked up, this module's `any` is NumPy's.
        known = not builtins.any(trace.hides_values for trace in running_traces())
        dynamic = dict.fromkeys(["boolean indexing", "data-dependent shapes"], known)
        return {**np.__array_namespace_info__().capabilities(), **dynamic}

    def __getattr__(self, name: str) -> Any:
        return getattr(np.__array_namespace_info__(), name)


def argsort(
    x: ArrayLike, /, *, axis: int = -1, descending: bool = False, stable: bool = True
) -> Any:
    x = as_array(x)
    if not descending:
        return np.argsort(x, axis, stable=stable)
    # Sorting the reversed array keeps equal elements in their order.
    return x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, stable=stable), axis)


def sort(x: ArrayLike, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Any:
    ascending = np.sort(as_array(x), axis, stable=stable)
    return np.flip(ascending, axis) if descending else ascending


def __getattr__(name: str) -> Any:
    if name == "special":  # SciPy looks here for its own functions. They are slow to import.
        return importlib.import_module("fnad.numpy.scipy_special.namespace")
    member = _names.find(name)
    return globals().setdefault(name, getattr(np, name) if isinstance(member, type) else member)
