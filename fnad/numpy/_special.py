"""SciPy's special functions on traced arrays."""

from scipy import special

from fnad.numpy._ufuncs import COMPOSED_UFUNCS, elementwise
from fnad.primitives import elementary

COMPOSED_UFUNCS[special.expit] = lambda x: elementwise(elementary.expit, x)
