"""Integrals and initial value problems."""

import scipy.integrate as _scipy

import fnad.scipy._counterparts.integrate.initial_values
import fnad.scipy._counterparts.integrate.quadrature  # noqa: F401  (These register their counterparts.)
from fnad.scipy._counterparts.registry import mirror as _mirror

# fmt: off
__all__ = [  # noqa: F822
    "cumulative_simpson", "cumulative_trapezoid", "dblquad", "fixed_quad", "odeint", "quad",
    "quad_vec", "romb", "simpson", "solve_ivp", "tplquad", "trapezoid",
]
# fmt: on
__getattr__ = _mirror(_scipy, __all__)
