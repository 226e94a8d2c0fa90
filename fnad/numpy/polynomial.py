"""`numpy.polynomial`, for traced points and coefficients.

NumPy writes it in plain array code, which fails on traced arrays only where it converts its
arguments. So that same code runs here, with `fnad.numpy` in the place of `numpy`. Functions that
trim zero coefficients would drop their derivatives: they stay NumPy's, and refuse traced arrays.
"""

from __future__ import annotations

import functools
import importlib
import inspect
import re
import sys
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

import numpy.polynomial

import fnad.numpy
from fnad.numpy.handles.convert import is_traced
from fnad.numpy.handles.known import unsupported

_CLASS_OF_MODULE = {
    "polynomial": "Polynomial",
    "chebyshev": "Chebyshev",
    "legendre": "Legendre",
    "hermite": "Hermite",
    "hermite_e": "HermiteE",
    "laguerre": "Laguerre",
}
_KEEPS_ALL_COEFFICIENTS = re.compile(r"(val|grid|vander)(\dd|fromroots)?$|(der|int|fit|weight)$")


def _rebound(function: Any) -> Any:
    """A function of `numpy.polynomial` that finds its globals in a traceable copy of its module."""
    return _with_globals(inspect.unwrap(function), vars(_traceable(function.__module__)))


def _with_globals(function: FunctionType, namespace: dict[str, Any]) -> Any:
    copy = FunctionType(function.__code__, namespace, None, function.__defaults__)
    copy.__kwdefaults__ = function.__kwdefaults__
    return functools.update_wrapper(copy, function)


@functools.cache
def _traceable(name: str) -> ModuleType:
    original, copy = importlib.import_module(name), ModuleType(name)
    for key, member in vars(original).items():
        is_own = isinstance(member, FunctionType) and member.__globals__ is vars(original)
        setattr(copy, key, _with_globals(member, vars(copy)) if is_own else member)
    vars(copy)["np"] = fnad.numpy
    if hasattr(copy, "pu"):
        vars(copy)["pu"] = _traceable("numpy.polynomial.polyutils")
    return copy


def _series_class(original: Any) -> type:
    """A subclass that can be made from traced coefficients, evaluated and differentiated."""
    members = {name: _rebound(getattr(original, name)) for name in ("__init__", "__call__")}
    for name in ("_val", "_der", "_int"):
        members[name] = staticmethod(_rebound(getattr(original, name)))

    def operand_coefficients(self: Any, other: Any) -> Any:
        # NumPy's operators call this first, and would turn any later error into NotImplemented.
        if is_traced([self.coef, getattr(other, "coef", other)]):
            raise unsupported(f"Arithmetic on a {original.__name__}, unlike numpy.polymul,")
        return original._get_coefficients(self, other)

    members["_get_coefficients"] = operand_coefficients
    members |= {"__module__": __name__, "__doc__": original.__doc__}
    return type(original.__name__, (original,), members)


def _submodule(name: str, class_name: str) -> ModuleType:
    original = getattr(numpy.polynomial, name)
    module = sys.modules[f"{__name__}.{name}"] = ModuleType(f"{__name__}.{name}", original.__doc__)
    for key in original.__all__:
        member = getattr(original, key)
        if _KEEPS_ALL_COEFFICIENTS.search(key):
            member = _rebound(member)
            member.__module__ = module.__name__
        setattr(module, key, _series_class(member) if key == class_name else member)
    vars(module)["__all__"] = original.__all__
    return module


for _name, _class_name in _CLASS_OF_MODULE.items():
    globals()[_name] = _submodule(_name, _class_name)
    globals()[_class_name] = getattr(globals()[_name], _class_name)


def _find(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(numpy.polynomial, name)


if TYPE_CHECKING:  # Editors see NumPy's own names and types.
    from fnad.numpy._listed.polynomial import *
else:
    __all__, __getattr__ = numpy.polynomial.__all__, _find
