"""NumPy's one Bessel function."""

from __future__ import annotations

import numpy as np

from fnad.core.errors import DtypeError
from fnad.numpy.handles.convert import ArrayLike, as_array
from fnad.numpy.handles.dispatch import implements
from fnad.numpy.handles.ufuncs import cast, elementwise
from fnad.primitives.special import bessel


@implements(np.i0)
def i0(x: ArrayLike) -> ArrayLike:
    x = as_array(x)
    if x.dtype.kind == "c":
        raise DtypeError("i0 not supported for complex values")
    dtype = x.dtype if x.dtype.kind == "f" else np.dtype(float)
    return cast(elementwise(bessel.i0, cast(x, float)), dtype)
