import mpmath
import numpy as np
from scipy import special

from tests.primitives.elementwise import POSITIVE, SIGNED, elementwise_case
from tests.primitives.table import INEXACT, REAL, Example, array, case, shapes

PROBABILITY = (0.1, 0.9)
ORDER = range(1, 5)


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

cases("gamma rgamma loggamma digamma", INEXACT, POSITIVE)
cases("gammaln gammasgn", REAL, (-0.9, -0.1))
cases("beta betaln poch", REAL, POSITIVE, POSITIVE)
cases("binom", REAL, (3, 9), POSITIVE)
elementwise_case("riemann_zeta", REAL, (1.5, 9), reference=special.zeta)
elementwise_case("hurwitz_zeta", REAL, (1.5, 5), POSITIVE, reference=special.zeta)

cases("logit", REAL, PROBABILITY)
cases("entr", REAL, POSITIVE)
cases("exprel", REAL, SIGNED)
cases("xlogy xlog1py", INEXACT, SIGNED, POSITIVE)
cases("rel_entr kl_div", REAL, POSITIVE, POSITIVE)
cases("pseudo_huber boxcox boxcox1p", REAL, POSITIVE, SIGNED)
elementwise_case("accurate_log1p", INEXACT, POSITIVE, reference=special.log1p)


@case("lambertw")
def lambertw(draw):
    z, branch = array(draw, draw(shapes), "complex128", *POSITIVE), array(draw, (), "long")
    return Example([z, branch, np.float32(1e-8)], special.lambertw)


def gammainc_in_shape(a, x):
    slope = lambda a, x: mpmath.diff(lambda s: mpmath.gammainc(s, 0, x, regularized=True), a)
    return np.vectorize(slope, [float])(a.astype(object), x.astype(float))


cases("gammainc gammaincc", REAL, ORDER, POSITIVE)
cases("gammaincinv gammainccinv stdtrit", REAL, ORDER, PROBABILITY)
cases("betainc betaincc betaincinv betainccinv", REAL, ORDER, ORDER, PROBABILITY)
cases("stdtr", REAL, ORDER, SIGNED)
elementwise_case("gammainc_in_shape", REAL, ORDER, (0.5, 8), reference=gammainc_in_shape)

cases("j0 j1 i0 i1 i0e i1e", REAL, SIGNED)
cases("y0 y1 k0 k1 k0e k1e", REAL, POSITIVE)
cases("jv yv iv kv kve", INEXACT, ORDER, POSITIVE)
cases("hankel1 hankel2", ["complex128"], ORDER, POSITIVE)
cases("ive expn", REAL, ORDER, POSITIVE)
cases(
    "spherical_jn spherical_yn spherical_in spherical_kn",
    ["float64", "complex128"],
    range(4),
    POSITIVE,
)
cases_of_results(special.airy, "airy_ai airy_aip airy_bi airy_bip", INEXACT, SIGNED)

cases("expi exp1", INEXACT, POSITIVE)
cases("ellipk ellipe", REAL, (-0.8, 0.8))
cases("hyp0f1", INEXACT, ORDER, SIGNED)
cases("hyp1f1", INEXACT, ORDER, ORDER, SIGNED)
cases("hyp2f1", INEXACT, ORDER, ORDER, ORDER, (-0.5, 0.5))
cases_of_results(special.sici, "sici_si sici_ci", INEXACT, (0.2, 3))
cases_of_results(special.shichi, "shichi_shi shichi_chi", INEXACT, (0.2, 3))

cases("eval_legendre eval_chebyt eval_chebyu eval_laguerre", REAL, range(5), (-1, 1))
cases("eval_hermite eval_hermitenorm", ["float64"], range(5), SIGNED)
cases("eval_gegenbauer eval_genlaguerre", REAL, range(5), ORDER, (-1, 1))
cases("eval_jacobi", REAL, range(5), ORDER, ORDER, (-1, 1))
