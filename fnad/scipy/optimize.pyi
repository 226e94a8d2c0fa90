"""Roots, minima and fits, differentiated by the implicit function theorem."""

# Written by tools/stubs.py.
# mypy: ignore-errors
from scipy.optimize import *
from scipy.optimize import bisect as bisect
from scipy.optimize import brent as brent
from scipy.optimize import brenth as brenth
from scipy.optimize import brentq as brentq
from scipy.optimize import curve_fit as curve_fit
from scipy.optimize import fixed_point as fixed_point
from scipy.optimize import fmin as fmin
from scipy.optimize import fmin_bfgs as fmin_bfgs
from scipy.optimize import fmin_cg as fmin_cg
from scipy.optimize import fmin_powell as fmin_powell
from scipy.optimize import fminbound as fminbound
from scipy.optimize import fsolve as fsolve
from scipy.optimize import golden as golden
from scipy.optimize import least_squares as least_squares
from scipy.optimize import leastsq as leastsq
from scipy.optimize import minimize as minimize
from scipy.optimize import minimize_scalar as minimize_scalar
from scipy.optimize import newton as newton
from scipy.optimize import ridder as ridder
from scipy.optimize import root as root
from scipy.optimize import root_scalar as root_scalar
from scipy.optimize import toms748 as toms748
