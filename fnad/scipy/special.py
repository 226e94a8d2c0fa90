"""SciPy's special functions, for use inside transforms.

Every name of `scipy.special` is here, and on plain arrays does what SciPy's does. Those in
`__all__` take traced arrays too, and the others then raise by name.
"""

from __future__ import annotations

from typing import Any as _Any

import numpy as _numpy
import scipy.special as _scipy_special

from fnad.numpy import _special as _special  # It registers the ufuncs.
from fnad.numpy.handles.ufuncs import COMPOSED_UFUNCS as _COMPOSED_UFUNCS
from fnad.numpy.mirror import Ufunc as _Ufunc
from fnad.numpy.mirror import mirror as _mirror
from fnad.primitives.special.scipy_ufuncs import scipy_ufunc as _scipy_ufunc
from fnad.scipy._special_functions import FUNCTIONS as _FUNCTIONS

_find = _mirror(_scipy_special, globals())


def _ufunc_named(name: str) -> _numpy.ufunc | None:
    """SciPy hides its ufuncs behind functions if SCIPY_ARRAY_API is set, and those call us."""
    try:
        function = _scipy_ufunc("psi" if name == "digamma" else name)
    except AttributeError:
        return None
    return function if isinstance(function, _numpy.ufunc) else None


__all__ = sorted(
    name
    for name in set(_scipy_special.__all__)
    if name in _FUNCTIONS or _ufunc_named(name) in _COMPOSED_UFUNCS
)


def __getattr__(name: str) -> _Any:
    ufunc = None if name.startswith("_") else _ufunc_named(name)
    return _find(name) if ufunc is None else globals().setdefault(name, _Ufunc(ufunc))


def __dir__() -> list[str]:
    return __all__
