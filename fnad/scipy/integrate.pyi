"""Integrals and initial value problems."""

# Written by tools/stubs.py.
# mypy: ignore-errors
from scipy.integrate import *
from scipy.integrate import cumulative_simpson as cumulative_simpson
from scipy.integrate import cumulative_trapezoid as cumulative_trapezoid
from scipy.integrate import dblquad as dblquad
from scipy.integrate import fixed_quad as fixed_quad
from scipy.integrate import odeint as odeint
from scipy.integrate import quad as quad
from scipy.integrate import quad_vec as quad_vec
from scipy.integrate import romb as romb
from scipy.integrate import simpson as simpson
from scipy.integrate import solve_ivp as solve_ivp
from scipy.integrate import tplquad as tplquad
from scipy.integrate import trapezoid as trapezoid
