"""Splines and grids, in their values, their knots and the points asked for."""

# Written by tools/stubs.py.
# mypy: ignore-errors
from scipy.interpolate import *
from scipy.interpolate import Akima1DInterpolator as Akima1DInterpolator
from scipy.interpolate import BSpline as BSpline
from scipy.interpolate import CubicHermiteSpline as CubicHermiteSpline
from scipy.interpolate import CubicSpline as CubicSpline
from scipy.interpolate import PPoly as PPoly
from scipy.interpolate import PchipInterpolator as PchipInterpolator
from scipy.interpolate import RegularGridInterpolator as RegularGridInterpolator
from scipy.interpolate import interp1d as interp1d
from scipy.interpolate import interpn as interpn
from scipy.interpolate import make_interp_spline as make_interp_spline
from scipy.interpolate import pchip_interpolate as pchip_interpolate
from scipy.interpolate import splev as splev
