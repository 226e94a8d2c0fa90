"""The functions that compute, each taken through every transform and held to real NumPy."""

import numpy as np
import pytest

import fnad
import fnad.numpy as fnp
from tests.oracles import cases, check_function, normal

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::DeprecationWarning")

s, v, u, w = normal(), normal(5), normal(5, seed=1), normal(3)
m, q, t, long = normal(3, 4), normal(4, 4), normal(2, 3, 4), normal(40)
z, zm = normal(5, dtype=complex), normal(3, 4, dtype=complex)
v32, m32, empty = normal(5, dtype=np.float32), normal(3, 4, dtype=np.float32), normal(0, 3)
counts, small = np.arange(12).reshape(3, 4) * 7 % 11, np.array([100, -7, 3, 100], np.int8)
flags, weights, grid = m > 0, np.abs(m) + 0.5, np.cumsum(np.abs(u) + 0.2) - 2
holed = np.where([[0, 1, 0, 0], [0, 0, 0, 0], [1, 0, 1, 0]], np.nan, m)
void = np.where([[0], [1], [0]], np.nan, holed)
odd = np.array([np.nan, np.inf, -np.inf, -0.0, 0.0, 2.5, -3.0])

METHODS = (
    "inverted_cdf averaged_inverted_cdf closest_observation interpolated_inverted_cdf hazen weibull"
    " linear median_unbiased normal_unbiased lower higher midpoint nearest"
)

ELEMENTWISE = {
    "ufuncs": [
        (lambda a: (np.fabs(a), np.positive(a), np.deg2rad(a), np.degrees(a), np.sign(a)), v),
        (lambda a: (np.fabs(a), +a, np.radians(a), np.rad2deg(a), np.modf(a), np.frexp(a)), small),
        (lambda a, b: (np.fmax(a, b), np.fmin(a, 0.5), np.heaviside(a, b), divmod(a, b)), v, u),
        (lambda a, b: (np.float_power(abs(a), b), np.modf(3 * a), np.frexp(b)), v32, u),
        (lambda a, n: (np.ldexp(a, n), np.ldexp(a, 2), np.sign(a + 1j)), m, counts),
        (lambda a: (np.gcd(a, 6), np.lcm(a, a[::-1]), np.bitwise_count(a), divmod(a, 3)), small),
        (lambda a: (np.logical_and(a, 2), np.logical_xor(a, a > 1), np.logical_not(a)), counts),
    ],
    "clip": [
        (lambda a, b: (np.clip(a, b, 0.7), np.clip(a, None, b), a.clip(min=0)), v, u),
        (lambda a: (np.clip(a, -1000, 50), np.clip(a, 200, 300.5), np.clip(a, None, None)), small),
        (lambda a: (np.clip(a, max=0.5, dtype=float), np.clip(0.1, a, [1, 2, 3, 4, 5])), v32),
    ],
    "round": [
        (lambda a: (np.round(a), np.around(a, 1), (99 * a).round(-1), np.fix(3 * a)), v),
        (lambda a, b: (np.round(a, -1), np.round(a), np.fix(a), np.round(b, 1)), small, z),
    ],
    "angle": [(lambda a: (np.angle(a), np.angle(a, deg=True), np.angle(a.real)), z)],
    "sinc": [(np.sinc, x) for x in (v, z, v32, counts)],
    "nan_to_num": [(lambda a: (np.nan_to_num(a, nan=2), np.nan_to_num(a + 1j)), holed)],
    "closeness": [
        (lambda a, b: (np.isclose(a, b, 0.9), np.isclose(a, 0, atol=abs(b)), a), v, u),
        (lambda a: (np.allclose(a, a), np.allclose(a, a, equal_nan=True), a[1]), holed),
        (lambda a: (np.array_equal(a, a), np.array_equal(a, a, True), a[1]), holed),
        (lambda a: (np.array_equiv(a, [a, a]), np.array_equiv(a, -a), np.isclose(a, 3)), small),
    ],
    "kinds": [(lambda a: (np.iscomplex(a), np.isreal(a), np.isreal(a.real), a), z)],
}

REDUCTIONS = {
    "sum": [
        (lambda a: (a.sum((0, 2)), a.sum(-1, keepdims=True, initial=2), a.sum(())), t),
        (lambda a: (a.sum(0, where=flags), a.prod(1, where=flags[0], initial=2)), m32),
        (lambda a: (a.sum(), a.prod(), a.sum(dtype=np.int8), a.cumsum(), a.mean()), small),
        (lambda a: (a.sum(0), a.prod(0), a.prod(1), a.cumprod(0), a.any(0), a.all()), empty),
    ],
    "max": [
        (lambda a: (a.max(1), np.amin(a, (0, 2), keepdims=True), np.ptp(a, -1)), t),
        (lambda a: (a.max(0, initial=0.1), a.min(1, where=flags, initial=9)), m),
        (lambda a: (a.max(0, initial=1), a.min(1)), empty),
        (lambda a: (a.argmax(), a.argmin(0, keepdims=True), a.argmax(keepdims=True)), counts),
    ],
    "truth": [(lambda a: (a.any(1), a.all(0, where=flags), np.count_nonzero(a, 0)), counts)],
    "mean": [
        (lambda a: (a.mean(), a.mean(1, where=flags[0]), a.mean(0, float, keepdims=True)), m32),
        (lambda a: (a.mean(0), a.var(), a.std(1)), flags),
    ],
    "cumulative": [
        (lambda a: (a.cumsum(), a.cumprod(1), np.cumulative_sum(a, axis=0)), zm),
        (lambda a: np.cumulative_prod(a, include_initial=True), v),
        (lambda a: np.cumulative_sum(a, axis=1, dtype=float, include_initial=True), counts),
    ],
    "var": [
        *[(lambda a: (a.var(), a.std(0, ddof=1), a.var(1, keepdims=True)), x) for x in (m32, zm)],
        (lambda a: (np.var(a, 1, correction=1), a.std(), a.std(0, np.float32)), counts),
        (lambda a, b: (np.std(a, 1, where=counts != 3), np.var(a, 1, mean=b[:, None])), m, w),
    ],
    "average": [
        (lambda a, b: (np.average(a, 0, b[:, 0], True), np.average(a, weights=b)), m, weights),
        (lambda a: np.average(a, (2, 1), weights.T, keepdims=True), t),
        (lambda a: (np.average(a, 1, returned=True), np.average(a, 1, [1, 2, 3, 4])), counts),
    ],
    "cov": [
        *[(lambda a: (np.cov(a), np.corrcoef(a, rowvar=False)), x) for x in (m, zm, counts)],
        (lambda a, b: (np.cov(a), np.cov(a, b, bias=True), np.corrcoef(a, b)), v, u),
        (lambda a, b: np.cov(a, ddof=2, fweights=[1, 2, 3, 1], aweights=b[0]), m, weights),
        (lambda a: (np.cov(a, a[:, 0], False, dtype=np.float32), np.corrcoef(a[0])), m32),
    ],
    "median": [
        *[(lambda a: (np.median(a), np.median(a, 0, keepdims=True)), x) for x in (m32, zm, counts)],
        (lambda a: np.median(a, (0, 2)), t),
    ],
    "quantile": [
        *[
            (lambda a, how=how: np.quantile(a, np.arange(17) / 16, 1, method=how), m)
            for how in METHODS.split()
        ],
        (lambda a: (np.percentile(a, 30), np.percentile(a, [[1], [99]], 0, keepdims=True)), m32),
        (lambda a: (np.quantile(a, [0, 1]), np.percentile(a, 35, (1, 0))), counts),
        (lambda a, b: np.quantile(a, b, (0, 2)), t, np.array([0.2, 0.77])),
        (lambda a: np.quantile(a, [0, 0.4, 1], 1, method="inverted_cdf", weights=counts), m),
        (lambda a: np.percentile(a, 45, 0, method="inverted_cdf", weights=[1, 5, 2]), m),
    ],
    "nan": [
        *[
            (lambda a, name=name: getattr(np, name)(a, axis=1), x)
            for name in np.lib._nanfunctions_impl.__all__
            if not name.endswith("ile")
            for x in (holed, counts)
        ],
        (lambda a: np.nansum(a, 0, keepdims=True, initial=1, where=counts > 2), holed),
        (lambda a: (np.nanmax(a, 0, initial=0.2, where=flags), np.nanmean(a, where=flags)), holed),
        (lambda a: (np.nanstd(a, ddof=1), np.nanmedian(a), np.nanmedian(a, 0)), holed),
        (lambda a: np.nanpercentile(a, [10, 55, 100], 1, keepdims=True), holed),
        (lambda a: np.nanquantile(a, 0.3, 0, method="hazen"), holed.astype(np.float32)),
        (lambda a: np.nanquantile(a, 0.6, 1, method="inverted_cdf", weights=weights), holed),
    ],
}

SORTING = {
    "sort": [
        (lambda a: (np.sort(a), np.sort(a, 0, "stable"), np.sort(a, None), np.argsort(a, 1)), t),
        (lambda a: (np.sort(a), np.sort_complex(a.real), a.argsort(None)), z),
        (lambda a: (np.sort(a), np.sort_complex(a), np.argsort(a, stable=True)), small),
        (lambda a: (np.sort(a, 0), np.sort(a, 1)), empty),
    ],
    "partition": [(lambda a: (np.partition(a, 7), np.argpartition(a, [3, -2])), long)],
    "lexsort": [(lambda a: (np.lexsort(a % 2), np.lexsort((a, a // 4), 0)), counts)],
    "searchsorted": [
        (lambda a, b: (np.searchsorted(np.sort(a), b), a), long, m),
        (lambda a: np.searchsorted(a, [3, 100, 300], "right", np.argsort(a)), small),
        (lambda a: (np.searchsorted(a[0, :0], a), np.searchsorted([2, 3, 3], a[0])), counts),
    ],
    "digitize": [(lambda a, b: (np.digitize(a, b), np.digitize(a, b[::-1], True), a), m, grid)],
    "isin": [(lambda a: (np.isin(a, [1, 7]), np.isin(a, [a + 5, a * 3], invert=True)), counts)],
    "bincount": [(lambda a, b: np.bincount(a.ravel(), b.ravel(), 13), counts, m)],
    "histogram": [
        (lambda a: (np.histogram(a), np.histogram(a, 3, (-1, 1), True)), long),
        (lambda a, b: np.histogram(a, grid, weights=b, density=True), m, weights),
        (lambda a: (np.histogram(a, 4), np.histogram_bin_edges(a, 2, (0, 1))), m32),
        (lambda a: (np.histogram(a, 5), np.histogram(a, [0, 3, 10]), np.histogram(0 * a)), counts),
        (lambda a, b: np.histogram2d(a, b, [2, grid], weights=a * b), v, u),
        (lambda a: np.histogramdd(a.reshape(20, 2), 2, [None, (-1, 1)], True), long),
    ],
}

SAMPLED = {
    "diff": [
        (lambda a, b: (np.diff(a, 2), np.diff(a, axis=0, prepend=0, append=b)), m, q),
        (lambda a: (np.diff(a), np.diff(a, 0), np.diff(a, 9)), flags),
        (lambda a, b: (np.ediff1d(a), np.ediff1d(a, b, [1, 2])), m, s),
    ],
    "gradient": [
        (lambda a: (np.gradient(a), np.gradient(a, 2, [1, 2, 4, 9], edge_order=2)), m32),
        (lambda a, b: (np.gradient(a, b), np.gradient(a, b, edge_order=2)), z, grid),
        (lambda a, b: np.gradient(a, b, axis=-1), counts, s),
    ],
    "trapezoid": [
        (lambda a, b: (np.trapezoid(a, b, axis=0), np.trapezoid(a, dx=b[0])), m, w),
        (lambda a: (np.trapezoid(a, a * a), np.trapezoid(a)), m32),
    ],
    "unwrap": [
        (lambda a: (np.unwrap(4 * a), np.unwrap(a, 0.9, 0, period=1.5)), m),
        (lambda a: (np.unwrap(a, period=4), np.unwrap(a, period=5), np.unwrap(a)), counts),
    ],
    "interp": [
        (np.interp, 3 * m, grid, v),
        (lambda a, b, c: np.interp(a, grid, b, c, 2), 3 * m, z, s),
        (lambda a, b, c, d: np.interp(a, b, c, period=d), 3 * m, grid, v, np.float64(2.9)),
        (lambda a: (np.interp(a, [0], [2], 1), np.interp(a, [1, 3, 3, 7], [0, 1, 5, 2])), counts),
    ],
    "convolve": [
        (lambda a, b, f=f: [f(a, b, mode) for mode in ("full", "same", "valid")], *pair)
        for f in (np.convolve, np.correlate)
        for pair in [(z, z[:4]), (v[:2], z), (long, long[:35]), (small, small[:3])]
    ],
}

PRODUCTS = {
    "matmul": [
        (lambda a, b: (a @ b, b[0] @ a.mT, a[:1] @ np.stack([b, b])), t, q),
        (lambda a: np.matmul(a, a, axes=[(0, 2), (2, 0), (0, 1)]), t),
        (lambda a: (a @ a.T, a.T @ a), empty),
        (lambda a: (a @ a.T, np.dot(a, 2), np.vdot(a, a)), flags),
    ],
    "vecdot": [
        (lambda a, b: (np.vecdot(a, b), np.vecdot(a, b[:, :1], axis=0, keepdims=True)), zm, m),
        (lambda a, b: (np.matvec(a, b[0]), np.vecmat(b[:, 0], a)), t, zm),
    ],
    "dot": [
        (lambda a, b: (np.dot(b, a.mT), np.inner(a, b), np.vdot(b, a[0]), np.dot(2, a)), t, zm),
        (lambda a, b: (np.tensordot(a, b), np.tensordot(a, b, (1, 0))), t, m),
        (lambda a, b: (np.outer(a, b), np.kron(a, b), np.kron(2, a), np.tensordot(a, b, 0)), m, w),
    ],
    "cross": [
        (lambda a, b: (np.cross(a, b, axisa=0, axisc=0), np.cross(a, a[::-1], axis=0)), m, w),
    ],
    "trace": [(lambda a: (np.trace(a), a.trace(1, 2, 1), np.trace(a, -9, dtype=complex)), t)],
    "einsum": [
        (lambda a: [np.einsum(f, a) for f in ("ii", "ii->i", "ji", "i...->...", "ij->")], q),
        (lambda a, b: (np.einsum("...j,jj", a, b), np.einsum("bij,kj,jk->ib", a, b, b)), t, q),
        (lambda a, b: np.einsum(a, [0, 1], b[:1], [0, 2], [2, 1], optimize=True), m, q),
        (lambda a: (np.einsum("i,i", a, a), np.einsum("i,->i", a, 2, dtype=float)), small),
    ],
}

POLYNOMIALS = {
    "polyval": [
        (lambda a, b: (np.polyval(a, b), np.polyval([1, 2], b), np.poly1d(w)(b)), v, m32),
        (lambda a: np.polyval(a, 2), small),
    ],
    "algebra": [
        (lambda a, b: (np.polyadd(a, b), np.polysub(b, a), np.polymul(a, [0, *b[:0], 2])), v, w),
        (lambda a, b: (np.polymul(a, b), np.polydiv(a, b), np.polydiv(b, a)), v, w),
        (lambda a, b: (np.polyder(a, 2), np.polyint(a, 2, b[:2]), np.polyint(a)), v, w),
        (lambda a, b: (np.poly(a), np.poly(b)), v, z),
    ],
    "polyfit": [
        (lambda a, b: np.polyfit(a, b, 2), v, u),
        (lambda a, b: np.polyfit(a[0], a.T, 1, w=b[0], cov="unscaled"), m, weights),
    ],
    "series": [
        *[
            (evaluate, m, v)
            for evaluate in [
                fnp.polynomial.polynomial.polyval,
                fnp.polynomial.chebyshev.chebval,
                fnp.polynomial.legendre.legval,
                fnp.polynomial.hermite.hermval,
                fnp.polynomial.hermite_e.hermeval,
                fnp.polynomial.laguerre.lagval,
            ]
        ],
        (lambda a: np.polynomial.chebyshev.chebval(a, w), v),
        (lambda a, b: fnp.polynomial.legendre.legval2d(a, -a, b), w, m),
        (lambda a: fnp.polynomial.chebyshev.chebvander(a, 3), w),
        (lambda a, b: fnp.polynomial.Chebyshev(a, [0, 2]).deriv().integ()(b), v, w),
    ],
}

SHAPED_BY_VALUES = {
    "unique": [
        (lambda a: (np.unique(a, True, True, True), np.unique(a, axis=1)), m),
        (lambda a: (np.unique_all(a[[0, 2, 0]]), np.unique_counts(a), np.unique_inverse(a)), v),
        (lambda a: (np.unique(a[[1, 0, 1]], axis=0), np.sort(np.unique_values(a))), m),
    ],
    "sets": [
        (lambda a: (np.union1d(a, [1, 2]), np.intersect1d(a[:4], a[2:], True, True)), v),
        (lambda a: (np.setdiff1d(a, a[:2]), np.setxor1d(a[:4], a[2:]), np.setdiff1d(w, a)), v),
    ],
    "bins": [(lambda a: (np.bincount([1, 3, 1], a[:3]), np.histogram(a, "auto")), long)],
    "real_if_close": [(lambda a: (np.real_if_close(a + 1e-17j), np.real_if_close(a + 1j)), v)],
    "emath": [
        (lambda a: (np.emath.sqrt(a), np.emath.log(abs(a)), np.emath.logn(2, a)), v),
        (lambda a: (np.emath.power(a, 0.3), np.emath.arctanh(3 * a), np.emath.log10(a)), v),
    ],
    "polynomials": [
        (lambda a: (np.roots(a), np.roots(a[:1]), np.poly1d(a)(0.3)), v),
        (np.poly, q),
        (lambda a: np.roots(a * [1, 1, 1, 0]), np.array([1.0, -3, 2, 1])),
        (lambda a, b: (np.polyfit(a, b, 1, cov=True), np.polyfit(a, b, 2, full=True)), v, u),
        (lambda a, b: fnp.polynomial.polynomial.polyfit(a, b, 2), v, u),
    ],
}

NOT_FINITE = {
    "elementwise": [
        (lambda a: (np.fmax(a, a[:, None]), np.fmin(a, 0), np.heaviside(a, 0.5)), odd),
        (lambda a: (np.modf(a), np.frexp(a), np.spacing(a), np.round(a, 1), np.sinc(a)), odd),
        (lambda a: (np.isposinf(a), np.isneginf(a), np.isclose(a, a[:, None])), odd),
        (lambda a: (np.nan_to_num(a), np.nan_to_num(a, posinf=1), np.clip(a, -1, 1)), odd),
    ],
    "reductions": [
        (lambda a: (np.median(a, 1), np.quantile(a, [0.1, 1], 1), a.max(1), a.argmin(1)), holed),
        (lambda a: (np.nanmax(a, 1), np.nanmean(a, 1), np.nanvar(a, 1, ddof=2)), void),
        (lambda a: (np.nanmedian(a, 1), np.nanquantile(a, 0.4, 1), np.nansum(a, 1)), void),
        (lambda a: (a.mean(0), a.var(0), np.median(a, 0), np.nanmedian(a, 0), a.std(1)), empty),
    ],
    "searching": [
        (lambda a: [np.searchsorted(np.sort(a), a, side) for side in ("left", "right")], odd),
        (lambda a: np.searchsorted(np.sort(a), a), np.array([1j, complex(0, np.nan), np.nan, -1])),
        (lambda a: (np.isin(a, np.tile(a, 3)), np.histogram(a, [-3, 0, 2.5])), odd),
    ],
    "sampled": [
        (lambda a: np.interp(a, grid, v), odd),
        (lambda a: np.interp(np.arange(13) / 2, np.arange(7), a), odd),
        (lambda a: (np.convolve(a[:2], np.arange(1.0, 5), "same"), np.convolve(v, a[1:])), odd),
    ],
}


@cases(ELEMENTWISE | REDUCTIONS | SORTING | SAMPLED | PRODUCTS | POLYNOMIALS)
def test_function_under_every_transform(case):
    check_function(*case)


@cases(SHAPED_BY_VALUES)
def test_function_whose_type_depends_on_values(case):
    check_function(*case, static_shape=False)


@cases(NOT_FINITE)
def test_values_that_are_not_finite(case):
    check_function(*case, order=0)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_cross_products_in_the_plane_follow_the_installed_numpy():
    function = lambda a: (np.cross(a[:2], a[3:]), np.cross(a[:2], a[2:]), np.cross(a[2:], a[:2]))
    if np.lib.NumpyVersion(np.__version__) < "2.5.0":
        check_function(function, v)
    else:
        with pytest.raises(ValueError, match="3-dimensional"):
            fnad.jit(function)(v)
