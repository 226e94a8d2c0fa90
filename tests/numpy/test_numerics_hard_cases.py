"""Where the numerical functions are easy to get wrong: zeros, ties, NaN, views and bad input."""

import itertools
import math

import mpmath
import numpy as np
import pytest

import fnad
import fnad.numpy as fnp
from fnad import errors
from tests.oracles import assert_same, cases, normal

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

v, m, q = normal(5), normal(3, 4), normal(4, 4)
nan, inf = np.nan, np.inf


def assert_gradient(function, x, want):
    """In both modes, compiled and batched."""
    x, want = np.array(x, float), np.array(want, float)
    gradient = fnad.grad(function)
    for got in (gradient, fnad.jacfwd(function), fnad.jit(gradient)):
        assert_same(got(x), want)
    assert_same(fnad.vmap(gradient)(np.stack([x, x])), np.stack([want, want]))


def derivatives_of_product(x, length, order):
    """Of the product of the first `length` elements: that of the others, or zero."""
    result = np.zeros((len(x),) * order)
    for chosen in itertools.permutations(range(length), order):
        result[chosen] = math.prod(x[i] for i in range(length) if i not in chosen)
    return result


@pytest.mark.parametrize("x", [[2, 0, 3, 5, 7], [0, 2, 0, 3, 5], [0, 0, 4, 0, 2]])
@pytest.mark.parametrize("modes", ["rrr", "fff", "rfr", "frf"])
def test_products_with_zeros_to_third_order(x, modes):
    x = np.array(x, float)
    whole, running = np.prod, np.cumprod
    for order, mode in enumerate(modes, 1):
        differentiate = fnad.jacrev if mode == "r" else fnad.jacfwd
        whole, running = differentiate(whole), differentiate(running)
        want = np.stack([derivatives_of_product(x, n, order) for n in range(1, 6)])
        assert_same((whole(x), running(x)), (want[-1], want))


TIES = {
    "max": [
        (np.max, [3, 1, 3, 3], [1 / 3, 0, 1 / 3, 1 / 3]),
        (np.min, [-inf, 0, -inf], [0.5, 0, 0.5]),
        (np.ptp, [1, 1, 4], [-0.5, -0.5, 1]),
        (np.nanmax, [2, nan, 2], [0.5, 0, 0.5]),
        (lambda x: x.min(initial=2, where=[True, False, False]), [2, 0, 1], [0.5, 0, 0]),
        (lambda x: x.max(initial=-inf, where=[True, False, True]), [2, 2, 2], [0.5, 0, 0.5]),
    ],
    "maximum": [
        (lambda x: np.maximum(x[0], x[1]), [1, 1], [0.5, 0.5]),
        (lambda x: np.fmin(x[0], x[1]), [1, 1], [0.5, 0.5]),
        (lambda x: np.clip(x[0], x[1], x[2]), [1, 1, 2], [0.5, 0.5, 0]),
    ],
    "sort": [
        (lambda x: np.sort(x) @ [1.0, 2, 6, 10], [5, 1, 5, 5], [6, 1, 6, 6]),
        (lambda x: np.sort(x.reshape(2, 2), 0)[0].sum(), [1, 2, 1, 0], [0.5, 0, 0.5, 1]),
        (lambda x: np.partition(x, 1)[1], [4, 9, 4, 1], [0.5, 0, 0.5, 0]),
    ],
    "median": [
        (np.median, [2, 2, 7, 2, 0], [1 / 3, 1 / 3, 0, 1 / 3, 0]),
        (np.median, [1, 3, 1, 5], [0.25, 0.5, 0.25, 0]),
        (np.nanmedian, [4, nan, 4, 0], [0.5, 0, 0.5, 0]),
        (lambda x: np.quantile(x, 0.25), [1, 1, 2], [0.5, 0.5, 0]),
    ],
}

SINGULAR = {
    "std": [(lambda x: np.std(x) ** 2 + x[0], [3, 3, 3], [1, 0, 0])],
    "corrcoef": [(lambda x: np.corrcoef(x[:2], x[2:])[0, 1] + x[0], [0, 1, 2, 5], [1, 0, 0, 0])],
    "modf": [(lambda x: np.modf(x)[0].sum(), [-2, 0, 2], [1, 1, 1])],
    "quantile": [(lambda x: np.quantile([1, 2, 5], x).sum(), [0, 0.5, 1], [2, 6, 6])],
    "interp": [
        (lambda x: np.interp(x, [0, 1, 2], [0, 2, 5]).sum(), [-inf, 0, 1, 2, 9], [0, 2, 3, 3, 0]),
        (lambda x: np.interp([-inf, 1, inf], [0, 1, 1], x).sum(), [3, 4, 5], [1, 0, 2]),
    ],
    "gradient": [
        # An even grid is no special case: each point still has its own derivative.
        (lambda x: np.gradient([0, 1, 4], x)[1], [0, 1, 2], [0, 2, -2]),
    ],
    "masks": [
        (lambda x: np.sum(np.sqrt(x), where=x > 0), [-1, 4], [0, 0.25]),
        (lambda x: np.var(np.sqrt(x), where=x > 0), [-1, 1, 9], [0, -0.5, 1 / 6]),
        (lambda x: np.fmax(np.sqrt(x), 0).sum(), [-1, 4], [0, 0.25]),
        (lambda x: np.nan_to_num(np.log(x)).sum(), [-1, 0, 4], [0, 0, 0.25]),
        (lambda x: np.where([1, 0], np.sort(np.sqrt(x)), 0).sum(), [-1, 4], [0, 0.25]),
        (lambda x: np.where([1, 0], np.cumprod(np.sqrt(x)), 0).sum(), [4, -1], [0.25, 0]),
    ],
}


@cases(TIES | SINGULAR)
def test_gradient_at_ties_and_singular_points(case):
    assert_gradient(*case)


def test_duplicates_share_the_gradient_of_unique():
    gradient = fnad.grad(lambda x: np.unique(x) @ [1.0, 6.0, 4.0])
    assert_same(gradient(np.array([7.0, 2.0, 7.0, inf, 7.0])), np.array([2.0, 1.0, 2.0, 4.0, 2.0]))


def test_std_has_no_second_derivative_where_it_vanishes():
    assert np.isnan(fnad.hessian(np.std)(np.ones(3))).all()


@pytest.mark.parametrize(
    "name",
    [
        "sum",
        "prod",
        "cumsum",
        "cumprod",
        "max",
        "min",
        "mean",
        "var",
        "std",
        "median",
        "percentile",
    ],
)
def test_skipped_nans_have_no_gradient(name):
    extra = [[35, 100]] if name == "percentile" else []
    x = np.array([[4.0, -1.0, 9.0, 0.5, -2.0], [-1.0] * 5])

    def skipping(x):  # The square roots are NaN at the negative elements, as are their slopes.
        result = getattr(np, f"nan{name}")(np.sqrt(x), *extra, axis=1)
        return np.nansum(result[:, 3] if "cum" in name else result)

    def of_the_rest(x):
        result = getattr(np, name)(np.sqrt(x[0, [0, 2, 3]]), *extra)
        return result[-1] if "cum" in name else result.sum()

    assert_gradient(skipping, x, fnad.grad(of_the_rest)(x))
    assert_same(fnad.hessian(skipping)(x), fnad.hessian(of_the_rest)(x))


@pytest.mark.parametrize("order", [1, 2, 3, 6, 11])
def test_derivatives_of_sinc(order):
    points = np.array([0, 1e-200, -3e-9, 1e-3, 0.1, 0.31, 0.33, -0.9, 1.9, 3.4, 3.6, 40.3])
    derivative = np.sinc
    for _ in range(order):
        derivative = fnad.grad(derivative)

    def exact(x):
        terms = range(order + order % 2, 600, 2)
        coefficient = lambda k: (-1) ** (k // 2) * mpmath.pi**k / (k + 1) / mpmath.fac(k - order)
        return float(sum(coefficient(k) * mpmath.mpf(x) ** (k - order) for k in terms))

    with mpmath.workdps(100):
        want = list(map(exact, points))
    np.testing.assert_allclose(fnad.vmap(derivative)(points), want, rtol=2e-13)


def test_long_convolution_and_its_gradient_stay_small():
    signal, kernel = normal(50_000), normal(300)
    loss = lambda a, b: np.sum(np.convolve(a, b, "same") ** 2) / 2
    out = np.pad(np.convolve(signal, kernel, "same"), (149, 150))
    want = np.correlate(out, kernel), np.correlate(out, signal)
    assert_same(fnad.jit(fnad.grad(loss, (0, 1)))(signal, kernel), want)


def write_diagonal(x):
    np.einsum("ii->i", x)[1:] *= 3


def write_transpose(x):
    np.einsum("ij->ji", x)[0] = 7


def write_through_no_difference(x):
    np.diff(x, 0)[0] = 7


def replace_in_place(x):
    x[0, 0] = inf
    np.nan_to_num(x[0], copy=False, posinf=5)


def write_to_outs(x):
    np.clip(x, -0.5, 0.5, out=x, where=q > -1)
    np.cumsum(x[0], out=x[1])
    np.einsum("ij,j", x, x[0], out=x[2])
    np.std(x, 0, None, x[3])
    np.modf(x[0] * 5, out=(x[0], x[1]))


def write_to_copies(x):
    for result in (np.clip(x, None, None), np.round(x, 20), +x, np.sum(x, ()), np.sort(x[:1], 0)):
        result += 1


def reshape_a_product(x):
    for spec in ("ij,jk->ik", "ij,jk->ki", "ji,kj->ik"):
        product = np.einsum(spec, x, x)
        product.reshape(-1)[1] = 0  # A view or a copy, as the layout has it.
        x += 0.1 * product


@pytest.mark.parametrize(
    "write",
    [
        write_diagonal,
        write_transpose,
        write_through_no_difference,
        replace_in_place,
        write_to_outs,
        write_to_copies,
        reshape_a_product,
    ],
)
def test_writes_have_their_effect_in_numpy(write):
    def function(x):
        x = x.copy()
        write(x)
        return x

    assert_same((fnad.jit(function)(q), fnad.vjp(function, q)[0]), (function(q),) * 2)
    fnad.check_grads(function, [q], 1)


def test_lists_of_traced_values():
    def function(x):
        a, b = [x[0], x[1], 2.0], [x[2], x[3] + 4, x[4] + 9]
        return (
            [
                getattr(fnp, name)(a)
                for name in ["var", "median", "sort", "diff", "gradient", "nanmax", "ptp"]
            ],
            [
                getattr(fnp, name)(a, b)
                for name in ["outer", "cross", "convolve", "polyval", "fmax", "cov"]
            ],
            fnp.interp(a, b, a),
            fnp.average(a, weights=b),
            fnp.einsum("i,i", a, b),
        )

    assert_same(fnad.jit(function)(v), function(v))


def test_a_root_at_zero_moves_with_the_constant_term():
    assert_same(fnad.jacfwd(np.roots)(np.array([1.0, -3, 2, 0]))[:, -1], np.array([-0.5, 1, -0.5]))


def test_einsum_path_is_numpys():
    paths = []
    fnad.jit(lambda x: paths.append(np.einsum_path("ij,jk,k", x, q, x[0])))(m)
    assert paths == [np.einsum_path("ij,jk,k", m, q, m[0])]


REFUSED = {
    "reductions": [
        lambda x: x.sum(2),
        lambda x: x.sum((0, 0)),
        lambda x: x[0, 0].mean(0),
        lambda x: x.sum(where=x),
        lambda x: x[:0].max(),
        lambda x: x.max(where=x > 0),
        lambda x: np.cumulative_sum(x),
        lambda x: np.var(x, ddof=1, correction=1),
        lambda x: np.nanmean(x, dtype=int),
        lambda x: np.nanargmax(x * nan),
    ],
    "weights": [
        lambda x: np.average(x, weights=x[0]),
        lambda x: np.average(x, 0, x[0]),
        lambda x: np.average(x, weights=0 * x),
        lambda x: np.cov(x, fweights=abs(x[0])),
        lambda x: np.cov(x, aweights=-abs(x[0])),
        lambda x: np.cov(x, aweights=[1, 2]),
    ],
    "quantile": [
        lambda x: np.quantile(x, 1.5),
        lambda x: np.percentile(x, x[0] - 200),
        lambda x: np.quantile(x * 1j, 0.5),
        lambda x: np.quantile(x, 0.5, method="cubic"),
        lambda x: np.quantile(x, 0.5, weights=abs(x)),
        lambda x: np.quantile(x, 0.5, method="inverted_cdf", weights=x),
        lambda x: np.quantile(x[:0], 0.5),
    ],
    "sorting": [
        lambda x: np.sort(x, kind="bubble"),
        lambda x: np.sort(x, order="name"),
        lambda x: np.partition(x, 4),
        lambda x: np.partition(x, 1.0),
        lambda x: np.searchsorted(x, 0),
        lambda x: np.searchsorted(x[0], 0, "middle"),
        lambda x: np.digitize(0, x[0, 0] ** 2 + np.array([0, 2, 1])),
    ],
    "bins": [
        lambda x: np.bincount(x[0]),
        lambda x: np.bincount((x[0] > 9) - 1, minlength=3),
        lambda x: np.histogram(x, 0),
        lambda x: np.histogram(x, 2.5),
        lambda x: np.histogram(x * inf),
        lambda x: np.histogram(x, [2, 1]),
        lambda x: np.histogram(x, range=(1, 0)),
    ],
    "sampled": [
        lambda x: np.diff(x, -1),
        lambda x: np.gradient(x[:1]),
        lambda x: np.gradient(x, 1, 2, 3),
        lambda x: np.interp(x, [0, 1], [0]),
        lambda x: np.interp(x, [0, 1], [0, 1], period=0),
        lambda x: np.convolve(x[0], []),
        lambda x: np.correlate(x[0], x[0], "half"),
    ],
    "products": [
        lambda x: x @ x,
        lambda x: np.vecdot(x, x[:, :1]),
        lambda x: np.vdot(x, x[0]),
        lambda x: np.cross(x, x),
        lambda x: np.einsum("ii", x),
        lambda x: np.einsum("ij,ij->k", x, x),
        lambda x: np.einsum("ij,jk", x, x),
    ],
    "elementwise": [
        lambda x: np.fabs(x * 1j),
        lambda x: np.gcd(x, 2),
        lambda x: np.negative(x > 0),
        lambda x: np.clip(x, 0),
        lambda x: np.isposinf(x * 1j),
    ],
}


@cases(REFUSED)
def test_what_numpy_refuses_is_refused_alike(case):
    with pytest.raises(Exception) as refusal:
        case(m)
    kind = next(k for k in type(refusal.value).__mro__ if k.__module__ == "builtins")
    for transformed in (fnad.jit(case), lambda x: fnad.vjp(case, x)):
        with pytest.raises(kind):
            transformed(m)


@pytest.mark.parametrize(
    "function",
    [
        np.emath.sqrt,
        lambda x: np.intersect1d(x, [1]),
        lambda x: np.bincount(x > 0),
        lambda x: np.histogram(x, "auto"),
        lambda x: np.real_if_close(x + 0j),
    ],
)
def test_types_that_depend_on_values_are_refused_by_jit(function):
    with pytest.raises(errors.TracedValueError, match="needs a value"):
        fnad.jit(function)(v)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.bincount((x > 0) * 5, minlength=3),
        lambda x: np.polymul(x * [0, 1, 1, 1, 1], x),
        lambda x: np.polydiv(np.polymul(x, x[:3]), x[:3]),
        lambda x: np.poly(x[0] * np.array([1j, -1j])),
    ],
)
def test_jit_raises_where_numpys_result_would_have_another_type(function):
    with pytest.raises(errors.InvalidValueError):
        fnad.jit(function)(v)


@pytest.mark.parametrize("function", [np.sum, np.mean, np.nansum, np.var, np.cumsum])
def test_a_sum_is_taken_in_the_dtype_of_a_wider_out(function):
    x = np.array([1e8, 1, 1, 1], np.float32)
    into_doubles = lambda x: function(x, out=fnp.zeros(np.shape(function(x))))
    assert_same(fnad.jit(into_doubles)(x), into_doubles(x), 1e-7 if function is np.var else 1e-15)


@pytest.mark.parametrize("function", [np.sum, np.max, np.var])
def test_numpys_mark_for_a_keyword_left_out_may_be_passed_on(function):
    reduced = lambda x: function(x, axis=0, keepdims=np._NoValue, where=np._NoValue)
    assert_same(fnad.jit(reduced)(m), function(m, axis=0))
    assert fnad.jit(lambda x: function(x, keepdims=np._NoValue))(m).shape == ()


def test_the_extreme_of_nothing_is_its_initial_value_down_to_the_sign():
    assert np.signbit(fnad.jit(lambda x: np.max(x, 0, initial=-0.0))(np.zeros((0, 2)))).all()


def test_no_element_equals_none():
    compared = lambda x: (x == None, x != None, x[0] == None)  # noqa: E711
    assert_same(fnad.jit(compared)(v), compared(v))


@pytest.mark.parametrize(
    "shapes", [((1, 1), (1, 3)), ((3, 1), (1,)), ((2, 1), (1, 2)), ((2,), (2, 2))]
)
def test_a_zero_times_an_infinity_is_nan_in_a_product_of_any_shape(shapes):
    for first, second in ((0.0, inf), (inf, 0.0)):
        a, b = np.full(shapes[0], first), np.full(shapes[1], second)
        assert np.isnan(fnad.vjp(np.matmul, a, b)[0]).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_slope_of_tanh_keeps_its_digits_in_a_large_array(dtype):
    x = np.linspace(-40, 40, 1001, dtype=dtype)
    want = [float(mpmath.sech(float(each)) ** 2) for each in x]
    slopes = fnad.grad(lambda x: np.tanh(x).sum())(np.append(x, dtype([inf, nan])))
    np.testing.assert_allclose(slopes, [*want, 0, nan], rtol=4 * np.finfo(dtype).eps)


BIG = np.array([2**60 + 1, -(2**60)])
INTO_OUT = {
    "given_dtype": [(lambda x: np.sum(x, dtype=int, out=fnp.zeros(())), BIG)],
    "unsigned": [(lambda x: np.cumsum(x, None, "u8", fnp.zeros(2, "u8")), abs(BIG))],
    "by_keyword": [(lambda x: np.sum(a=x, out=fnp.zeros(())), np.float32([3e38, 3e38]))],
    "einsum": [(lambda x: np.einsum("i,i->", x, x, out=fnp.zeros((), int)), np.int8([100, 100]))],
}


@cases(INTO_OUT)
def test_out_widens_a_sum_only_where_numpy_does(case):
    function, x = case
    np.testing.assert_array_equal(fnad.jit(function)(x), function(x))


@pytest.mark.parametrize(
    "alias", [lambda a: fnp.float64(a), lambda a: np.linalg.matrix_power(a, 1)]
)
def test_a_result_that_is_its_argument_takes_writes_for_it(alias):
    def doubled(x):
        y = x.copy()
        alias(y)[...] *= 2
        return y

    assert_same(fnad.jit(doubled)(q), doubled(q))


@pytest.mark.parametrize("number", [round, lambda s: round(s, 1), math.floor, math.trunc])
def test_a_rounded_python_number_is_still_weak(number):
    scaled = lambda x, s: x * number(s)
    assert_same(fnad.jit(scaled)(np.float32([1, 2]), 2.75), scaled(np.float32([1, 2]), 2.75))


def test_tolist_gives_python_numbers():
    rebuilt = lambda x: (fnp.array([2 * each for each in x.tolist()]), x * x.tolist()[0])
    assert_same(fnad.jit(rebuilt)(np.float32([1, 2])), rebuilt(np.float32([1, 2])))


@pytest.mark.parametrize("number", [round, math.floor, math.ceil, math.trunc])
@pytest.mark.parametrize("value", [2e19, -inf, nan])
def test_rounding_to_an_integer_that_does_not_fit_raises(number, value):
    with pytest.raises(errors.IntegerOverflowError, match="Keep it a float"):
        fnad.jit(lambda s: number(s))(value)


@pytest.mark.parametrize("same", [fnp.asarray, np.real, lambda x: x.astype(float, copy=False)])
def test_no_grad_holds_for_a_function_that_returns_its_argument(same):
    def f(x):
        with fnad.no_grad():
            constant = same(x)
        return np.sum(constant * x)

    assert_gradient(f, [3, 1], [3, 1])


@pytest.mark.parametrize(
    "function",
    [
        lambda xp, a, b, c: xp.clip(a, b, c),
        lambda xp, a, b, c: xp.clip(a, b, c, dtype=float),
        lambda xp, a, b, c: xp.array([xp.broadcast_to(x, 3) for x in (a, b, c)]),
        lambda xp, a, b, c: xp.stack([xp.broadcast_to(x, 3) for x in (a, b, c)]),
        lambda xp, a, b, c: xp.choose([0, 1, 2], [a, b, c]),
    ],
    ids=["clip", "clip with dtype", "array", "stack", "choose"],
)
def test_three_operands_promote_as_in_numpy(function):
    """Promotion is not associative, so pairs can give another dtype, or round a Python number."""
    arrays = [np.array([0, 1, 3], dtype) for dtype in ("?", "i1", "u1", "f2", "f4", "f8")]
    for first, *others in itertools.product(arrays, [*arrays, 2, 0.3], [*arrays, 2, 0.3]):
        batched = fnad.vmap(lambda a, others=others: function(fnp, a, *others))
        want = function(np, first, *others)
        np.testing.assert_array_equal(batched(first[None])[0], want, strict=True)
