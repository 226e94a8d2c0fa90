import mpmath as mp
import numpy as np
import pytest
import scipy.special

import fnad
from fnad import errors
from fnad.scipy import special
from tests.oracles import assert_same, check_function, normal

pytestmark = pytest.mark.filterwarnings("error")

X = normal(2, 3)
POSITIVE = 0.3 + np.abs(normal(2, 3, seed=1))
UNIT = POSITIVE / 5
ORDERS = np.arange(3)

# The name, and a call of it. The primitives' own table covers the ufuncs that are primitives.
CALLS = [
    *[(name, lambda f, x: f(x), X) for name in ["cbrt", "cosm1", "exp10", "exp2", "expit"]],
    *[(name, lambda f, x: f(x), X) for name in ["expm1", "log_expit", "ndtr", "round", "erf"]],
    *[(name, lambda f, x: f(x), X) for name in ["softplus", "sinc", "airy", "fresnel"]],
    *[(name, lambda f, x: f(x), X + 1j) for name in ["log1p", "ndtr", "logsumexp", "lambertw"]],
    *[(name, lambda f, x: f(x), POSITIVE) for name in ["log1p", "factorial", "psi", "lambertw"]],
    *[(name, lambda f, x: f(x[0], x[1]), POSITIVE) for name in ["chdtr", "chdtrc", "huber"]],
    *[(name, lambda f, x: f(x[0], x[1]), UNIT) for name in ["gammaincinv", "gammainccinv"]],
    *[(name, lambda f, x: f(x[0], x[1]), UNIT) for name in ["inv_boxcox", "inv_boxcox1p"]],
    *[(name, lambda f, x: f(2, x[0], x[1]), POSITIVE) for name in ["gdtr", "gdtrc"]],
    *[(name, lambda f, x: f(ORDERS, x), POSITIVE) for name in ["pdtr", "pdtrc", "kn", "yn"]],
    *[(name, lambda f, x: f(x + 4, ORDERS), X) for name in ["comb", "perm"]],
    *[(f"spherical_{kind}n", lambda f, x: f(ORDERS, x), X) for kind in "jyik"],
    *[(f"spherical_{kind}n", lambda f, x: f(ORDERS, x, True), X) for kind in "jyik"],
    *[(name, lambda f, x: f(x), X) for name in ["softmax", "log_softmax", "logsumexp"]],
    *[(name, lambda f, x: f(x, axis=-1), X) for name in ["softmax", "log_softmax", "logsumexp"]],
    ("logsumexp", lambda f, x: f(x, (0, 1), keepdims=True), X),
    ("logsumexp", lambda f, x: f(x[0, 0]), X),
    ("logsumexp", lambda f, x: f([x[0], x[1]], 0), X),
    ("logsumexp", lambda f, x: f(x, 1, b=x[0] ** 2), X),
    ("logsumexp", lambda f, x: f(x, 0, b=-x, return_sign=True), X),
    ("comb", lambda f, x: f(x, ORDERS, repetition=True), POSITIVE + 1),
    ("chdtri", lambda f, x: f(3, x), UNIT),
    ("factorial", lambda f, x: f(x), X),
    ("factorial", lambda f, x: f(x, extend="complex"), X + 1j),
    ("multigammaln", lambda f, x: f(x + 1, 3), POSITIVE),
    ("polygamma", lambda f, x: f(ORDERS, x), POSITIVE),
    ("zeta", lambda f, x: f(2.5, x), POSITIVE),
    ("xlogy", lambda f, x: f([0, 1, 2], x), POSITIVE),
]


@pytest.mark.parametrize(("name", "call", "x"), CALLS, ids=[name for name, *_ in CALLS])
def test_functions_match_scipy_under_every_transform(name, call, x):
    function = lambda x: call(getattr(special, name), x)
    assert_same(function(x), call(getattr(scipy.special, name), x))
    check_function(function, x)


@pytest.mark.parametrize("name", ["erf", "expit", "ndtr", "gammaln", "log1p", "softmax"])
@pytest.mark.parametrize("dtype", [np.float32, np.int64, np.int8])
def test_dtypes_follow_scipy(name, dtype):
    x = np.arange(1, 4, dtype=dtype)
    assert_same(fnad.jit(getattr(special, name))(x), getattr(scipy.special, name)(x))


@pytest.mark.parametrize("kind", "jyik")
def test_spherical_functions_of_float32(kind):
    name, x = f"spherical_{kind}n", X.astype(np.float32)
    assert_same(fnad.jit(getattr(special, name))(2, x), getattr(scipy.special, name)(2, x), 1e-6)


def test_scipys_own_ufuncs_and_numpys_i0_take_traced_arrays():
    check_function(lambda x: scipy.special.xlogy(2, scipy.special.i0e(x)) + np.i0(x), X, order=2)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ([0.0, -50.0], None),
        ([-np.inf, -np.inf], None),
        ([np.inf, 1.0], None),
        ([np.nan, 1.0], None),
        ([1e3, 1e3], None),
        ([], None),
        ([np.inf, 1.0], [0.0, 2.0]),
        ([900.0, 1.0], [0.0, 2.0]),
        ([0.0, -50.0], [1.0, -1.0]),
        ([1.0, 1.0], [1.0, -1.0]),
        ([1.0, 2.0], [1.0, -1.0]),
    ],
)
def test_logsumexp_at_its_extremes(a, b):
    got = fnad.jit(lambda a: special.logsumexp(a, b=b))(np.array(a))
    np.testing.assert_allclose(got, scipy.special.logsumexp(a, b=b), rtol=1e-14)


def derivative(function, order, mode):
    for _ in range(order):
        function = mode(function)
    return function


# A function, a point, and its first and second derivatives there.
SINGULAR = {
    "constant power": (lambda x: x**0, 0.0, 0, 0),
    "power series": (lambda x: np.sum(x ** np.arange(4)), 0.0, 1, 2),
    "tiny power series": (lambda x: np.sum(x ** np.arange(4)), 1e-200, 1, 2),
    "power of zero": (lambda y: 0.0**y, 2.0, 0, 0),
    "power of infinity": (lambda y: np.inf**y, -2.0, 0, 0),
    "hypot at zero": (lambda x: np.hypot(x, 0.0), 0.0, 0, np.nan),
    "hypot far out": (lambda x: np.hypot(x, 1.0), 1e9, 1, 1e-27),
    "arcsin beside zero": (np.arcsin, 1e-20, 1, 1e-20),
    "arctanh beside zero": (np.arctanh, 1e-20, 1, 2e-20),
    "arctan far out": (np.arctan, 1e100, 1e-200, -2e-300),
    "tie in maximum": (lambda x: np.maximum(x, 1.0), 1.0, 0.5, 0),
    "tie with itself": (lambda x: np.minimum(x, x), 1.0, 1, 0),
    "tie in logaddexp": (lambda x: np.logaddexp(x, 3.0), 3.0, 0.5, 0.25),
    "infinite tie": (lambda x: np.logaddexp(x, x), -np.inf, 1, 0),
    "xlogy in y": (lambda y: special.xlogy(0.0, y), 0.0, 0, 0),
    "xlogy in x": (lambda x: special.xlogy(x, np.e), 0.0, 1, 0),
    "xlogy in both": (lambda x: special.xlogy(x, 1 + x), 0.0, 0, 2),
    "xlog1py": (lambda y: special.xlog1py(0.0, y), -1.0, 0, 0),
    "rel_entr": (lambda y: special.rel_entr(0.0, y), 0.0, 0, 0),
    "kl_div": (lambda y: special.kl_div(0.0, y), 0.0, 1, 0),
    "exprel": (special.exprel, 0.0, 1 / 2, 1 / 3),
    "boxcox": (lambda p: special.boxcox(np.e, p), 0.0, 1 / 2, 1 / 3),
    "inv_boxcox": (lambda p: np.log(special.inv_boxcox(1.0, p)), 0.0, -1 / 2, 2 / 3),
    "rgamma": (special.rgamma, 0.0, 1, 2 * np.euler_gamma),
    "poch": (lambda x: special.poch(x, 2), 0.0, 1, 2),
    "binom": (lambda n: special.binom(n, 3), 1.0, -1 / 6, 0),
    "gammainc": (lambda x: special.gammainc(2, x), 0.0, 0, 1),
    "betainc": (lambda x: special.betainc(2, 1, x), 0.0, 0, 2),
    "j0": (special.j0, 0.0, 0, -1 / 2),
    "j1": (special.j1, 0.0, 1 / 2, 0),
    "i0": (np.i0, 0.0, 0, 1 / 2),
    "i1": (special.i1, 0.0, 1 / 2, 0),
    "jv": (lambda x: special.jv(2, x), 0.0, 0, 1 / 4),
    "spherical_jn": (lambda x: special.spherical_jn(0, x), 0.0, 0, -1 / 3),
    "sine integral": (lambda x: special.sici(x)[0], 0.0, 1, 0),
    "ellipk": (special.ellipk, 0.0, np.pi / 8, 9 * np.pi / 64),
    "log_ndtr on the right": (special.log_ndtr, 50.0, 0, 0),
    "zero weight": (lambda b: special.logsumexp([0.0, 0.0], b=[1.0, b]), 0.0, 1, -1),
}


@pytest.mark.parametrize("name", SINGULAR)
@pytest.mark.parametrize("mode", [fnad.grad, fnad.jacfwd])
def test_singular_points(name, mode):
    function, x, first, second = SINGULAR[name]
    with np.errstate(invalid="ignore" if name == "infinite tie" else "warn"):
        got = [derivative(function, order, mode)(x) for order in (1, 2)]
        got.append(fnad.jit(mode(function))(x))
    for value, want in zip(got, (first, second, first)):
        np.testing.assert_allclose(value, want, rtol=1e-13, atol=0 if want else 1e-15)


@pytest.mark.parametrize("function", [np.arcsin, np.arccos, np.arctanh, np.arccosh, np.arcsinh])
@pytest.mark.parametrize("zero", [0.0, -0.0])
@pytest.mark.parametrize("along", [2.0, -2.0])
def test_a_signed_zero_picks_the_side_of_a_branch_cut(function, zero, along):
    point = lambda off: complex(off, along) if function is np.arcsinh else complex(along, off)
    slope = lambda z: fnad.jvp(function, (z,), (1 + 0j,))[1]
    np.testing.assert_allclose(slope(point(zero)), slope(point(np.copysign(1e-30, zero))))


@pytest.mark.parametrize("a", [1e3, 0.99e7, 1.01e7])
@pytest.mark.parametrize("spread", [-3, 0, 2])
def test_gammainc_in_a_large_shape(a, spread):
    x, step = a + spread * a**0.5, 1e-3 * a**0.5
    at = lambda k: scipy.special.gammainc(a + k * step, x)
    want = (8 * (at(1) - at(-1)) - at(2) + at(-2)) / (12 * step)
    np.testing.assert_allclose(fnad.grad(special.gammainc)(a, x), want, rtol=1e-7)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ["erfinv", "logit", "entr", "xlogy", "xlog1py"])
def test_compiled_expansions_are_as_accurate_as_scipy(name, dtype):
    tiny, eps = np.geomspace(1e-35, 1, 500), np.finfo(dtype).eps
    x = np.r_[tiny, 1 - tiny, 0.5 + tiny, np.linspace(0, 1, 999), 1 - eps / 2, np.inf, np.nan]
    args = [np.r_[x, -x].astype(dtype)]
    args = [np.array([[0], [-2]], dtype), *args] if name.startswith("x") else args
    with np.errstate(all="ignore"):
        got = fnad.jit(getattr(special, name))(*args)
    want = getattr(scipy.special, name)(*[arg.astype(float) for arg in args])
    np.testing.assert_allclose(got, want, rtol=4 * eps)


def test_slope_of_a_quotient_does_not_overflow_on_the_way():
    assert fnad.grad(lambda y: np.log(1 / y))(1e-200) == pytest.approx(-1e200)


def test_trigamma_far_to_the_left():
    want = mp.pi**2 / mp.sinpi(0.25) ** 2 - mp.psi(1, 1e12 + 0.75)
    np.testing.assert_allclose(fnad.grad(special.digamma)(0.25 - 1e12), float(want), rtol=1e-14)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: special.zeta(-x), r"scipy.special.zeta in `x`"),
        (lambda x: special.struve(0, x), "struve"),
        (lambda x: special.factorial(x, exact=True), "exact"),
        (lambda x: special.jvp(1, x), "jvp"),
    ],
)
@pytest.mark.parametrize("mode", [fnad.grad, fnad.jacfwd])
def test_what_is_lacking_raises_by_name(function, message, mode):
    with pytest.raises(errors.UnsupportedError, match=message):
        mode(function)(2.5)


def test_multigammaln_checks_its_domain_under_jit():
    with pytest.raises(ValueError, match="not met"):
        fnad.jit(lambda a: special.multigammaln(a, 3))(0.5)
