"""Roots, minima and fits, differentiated by the implicit function theorem."""

import scipy.optimize as _scipy

import fnad.scipy._counterparts.fitting
import fnad.scipy._counterparts.minima
import fnad.scipy._counterparts.roots  # noqa: F401  (These register their counterparts.)
from fnad.scipy._counterparts.registry import mirror as _mirror

# fmt: off
__all__ = [  # noqa: F822
    "bisect", "brent", "brenth", "brentq", "curve_fit", "fixed_point", "fmin", "fmin_bfgs",
    "fmin_cg", "fmin_powell", "fminbound", "fsolve", "golden", "least_squares", "leastsq",
    "minimize", "minimize_scalar", "newton", "ridder", "root", "root_scalar", "toms748",
]
# fmt: on
__getattr__ = _mirror(_scipy, __all__)
