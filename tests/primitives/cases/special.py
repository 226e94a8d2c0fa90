from scipy import special

from tests.primitives.elementwise import SIGNED, elementwise_case
from tests.primitives.table import INEXACT, REAL

PROBABILITY = (0.1, 0.9)


def cases(names, dtypes, *ranges):
    for name in names.split():
        elementwise_case(name, dtypes, *ranges, reference=getattr(special, name))


def cases_of_results(function, names, dtypes, range_):
    for position, name in enumerate(names.split()):
        elementwise_case(name, dtypes, range_, reference=lambda x, i=position: function(x)[i])


cases("erf erfc erfcx erfi dawsn log_ndtr", INEXACT, (-1.5, 1.5))
cases("wofz", ["complex128"], (-1.5, 1.5))
cases("erfinv erfcinv ndtri", REAL, PROBABILITY)
cases("ndtri_exp", REAL, (-9, -0.2))
cases("owens_t", REAL, SIGNED, SIGNED)
cases_of_results(special.fresnel, "fresnel_s fresnel_c", INEXACT, (-1, 1))
