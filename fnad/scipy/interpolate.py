"""Splines and grids, in their values, their knots and the points asked for."""

import scipy.interpolate as _scipy

import fnad.scipy._counterparts.splines  # noqa: F401  (These register their counterparts.)
from fnad.scipy._counterparts.registry import mirror as _mirror

# fmt: off
__all__ = [  # noqa: F822
    "Akima1DInterpolator", "BSpline", "CubicHermiteSpline", "CubicSpline", "PPoly",
    "PchipInterpolator", "RegularGridInterpolator", "interp1d", "interpn", "make_interp_spline",
    "pchip_interpolate", "splev",
]
# fmt: on
__getattr__ = _mirror(_scipy, __all__)
