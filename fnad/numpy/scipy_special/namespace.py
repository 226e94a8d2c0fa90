"""Mirrors `scipy.special`. This module is also the mirror that the Array API namespace offers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.special

from fnad.core.libraries import load_implementations
from fnad.numpy.handles.ufuncs import COMPOSED_UFUNCS
from fnad.numpy.mirror import Ufunc, mirror
from fnad.numpy.scipy_special.functions import FUNCTIONS
from fnad.primitives.special.scipy_ufuncs import scipy_ufunc

load_implementations("special")


def _ufunc_named(name: str) -> np.ufunc | None:
    """The ufunc itself. With SCIPY_ARRAY_API set, SciPy exports a wrapper that calls us."""
    try:
        function = scipy_ufunc("psi" if name == "digamma" else name)
    except AttributeError:
        return None
    return function if isinstance(function, np.ufunc) else None


TRACEABLE = sorted(
    name
    for name in set(scipy.special.__all__)
    if name in FUNCTIONS or _ufunc_named(name) in COMPOSED_UFUNCS
)


def special_mirror(namespace: dict[str, Any]) -> Callable[[str], Any]:
    """A module `__getattr__` that finds names in `scipy.special`, and keeps them in `namespace`."""
    mirrored = mirror(scipy.special, namespace)

    def find(name: str) -> Any:
        ufunc = None if name.startswith("_") else _ufunc_named(name)
        return mirrored(name) if ufunc is None else namespace.setdefault(name, Ufunc(ufunc))

    return find


__all__ = TRACEABLE
__getattr__ = special_mirror(globals())
