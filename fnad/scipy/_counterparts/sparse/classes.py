"""SciPy's sparse classes, and how their methods are replaced."""

from __future__ import annotations

import inspect
from collections.abc import Callable

from scipy import sparse

from fnad.scipy._counterparts.registry import Function, replaces, replaces_each

FORMATS = "bsr", "coo", "csc", "csr", "dia", "dok", "lil"
CLASSES = [getattr(sparse, f"{name}_{kind}") for name in FORMATS for kind in ("array", "matrix")]


def replaces_methods(*names: str, each: bool = False) -> Callable[[Function], Function]:
    """Replace these methods in every format that has them. `each` is as for `replaces_each`."""
    found = {getattr(kind, name, None) for kind in CLASSES for name in names}
    return (replaces_each if each else replaces)(*filter(inspect.isfunction, found), by_name=False)
