"""Faults of the kinds reported against other autodiff libraries, with values worked out by hand."""

import math
import threading

import numpy as np
import pytest
import scipy.special

import fnad
import fnad.numpy as fnp
from fnad import grad, hessian, jit, lax, vmap
from tests.oracles import assert_same, cases

INF, NAN = math.inf, math.nan
MIXED = np.array([-1.0, 0.0, 4.0])


def results_of(function, x):
    """Eagerly, compiled and batched."""
    x = np.asarray(x, float)
    return function(x), jit(function)(x), vmap(function)(np.stack([x, x]))[1]


def assert_close(results, want):
    """Tiny values are held to a relative tolerance too."""
    want = np.asarray(want, float)
    for got in results:
        assert got.shape == want.shape
        assert np.all(np.abs(got - want) <= np.where(want, 1e-9 * np.abs(want), 1e-12)), got


def written(x, key, value):
    y = x.copy()
    y[key] = value
    return y


def power_series(t):
    return np.sum(np.array([4.0, -3.0, 2.0, 5.0]) * t ** np.arange(4))


def repulsion(points):
    distances = np.sqrt((points[:, None] - points) ** 2)
    np.fill_diagonal(distances, INF)
    return np.sum(1 / distances)


def top_projector_entry(t):
    push = np.array([[0.0, 1.0, 6.0], [1.0, 0.0, 2.0], [6.0, 2.0, 0.0]])
    top = np.linalg.eigh(np.diag([1.0, 1.0, 4.0]) + t * push)[1][:, 2]
    return top[0] * top[2]


def with_refilled_scratch(x):
    scratch, total = np.empty(2), 0.0
    for level in (1.0, 2.0, 3.0):
        scratch[:] = level
        total = total + np.sum(x * scratch)
    return total


def with_index_changed_after_use(x):
    rows = np.array([0, 1])
    picked = x[rows]
    rows[:] = 2
    return picked.sum()


def with_closure_changed_after_use(x):
    weights = np.ones(2)
    last, _ = lax.scan(lambda carry, _: (carry * weights, None), x, length=2)
    weights *= 5
    return last.sum()


def history_of(step, length):
    return lambda x: lax.scan(lambda c, _: (step(c), c), x, length=length)[1].sum()


def scan_of_nothing(start):
    return lax.scan(lambda c, row: (c * np.sum(row), c * row), start, np.zeros((0, 3)))


RANK_TWO = [[1, 0, 1], [0, -2, -2], [1, -2, -1]]
# A function, a point, and the gradient there.
GRADIENTS = {
    "singular_point": [
        (power_series, 0, -3),
        (grad(power_series), 0, 4),
        (lambda p: np.linalg.norm(p - [1, -2]) ** 2 + 2 * p.sum(), [1, -2], [2, 2]),
        (lambda p: np.linalg.norm(p[:, None] - p, axis=-1).sum(), [[0], [3]], [[-2], [2]]),
        (lambda x: np.linalg.norm(x, 1.5), [0, 2, 0], [0, 1, 0]),
        (lambda v: v[0] ** v[1], [0, 1], [1, 0]),
        (lambda x: np.std(x) ** 2, [1, 1, 1], [0, 0, 0]),
        (grad(grad(grad(np.sinc))), 0, math.pi**4 / 5),
        (grad(scipy.special.i0), 0, 0.5),
    ],
    "derivative_accuracy": [
        (np.sinc, 3e-9, -(math.pi**2) * 1e-9),
        (np.expm1, -55, math.exp(-55)),
        (lambda x: 1e200 / x, 1e200, -1e-200),
        (grad(lambda x: np.logaddexp(0, x)), 40, math.exp(-40)),
        (np.var, [1e9, 1e9 + 1, 1e9 + 2], [-2 / 3, 0, 2 / 3]),
        (np.linalg.det, np.diag([1e-200, 1e-200, 1e200]), np.diag([1, 1, 0])),
    ],
    "masked_nan": [
        (lambda z: np.where(z < 30, np.log1p(np.exp(z)), z).sum(), [0, 900], [0.5, 1]),
        (lambda x: np.where(x > 0, fnad.checkpoint(np.sqrt)(x), 0).sum(), MIXED, [0, 0, 0.25]),
        (lambda x: np.where(x > 0, lax.map(np.sqrt, x), 0).sum(), MIXED, [0, 0, 0.25]),
        (lambda x: np.choose((x > 0) * 1, [x, np.sqrt(x)]).sum(), MIXED, [1, 1, 0.25]),
        (lambda x: np.maximum(np.log(x), -5).sum(), [0, 4], [0, 0.25]),
        (lambda x: np.max(np.log(x)), [0, 4], [0, 0.25]),
        (lambda x: np.clip(np.exp(x), 0, 5).sum(), [900, 0], [0, 1]),
        (lambda w: np.nanmean((w * np.array([1, 2]) - [NAN, 1]) ** 2), 1, 4),
        (lambda w: (w * np.array([NAN, 2]))[np.array([False, True])].sum(), 1, 2),
        (repulsion, [0, 2], [0.5, -0.5]),
        (
            lambda x: vmap(lambda v: lax.cond(v > 0, np.log, np.negative, v))(x).sum(),
            MIXED,
            [-1, -1, 0.25],
        ),
        (history_of(lambda c: np.sqrt(c) - 3, 2), 4, 1.25),
        (history_of(lambda c: np.exp(c), 2), [0, 7], [2, 1 + math.exp(7)]),
    ],
    "product_zeros": [
        (lambda x: np.cumprod(x).sum(), [2, 0, 3, 0], [1, 8, 0, 0]),
        (lambda x: np.prod(x, where=[True, False, True], initial=2), [0, 0, 3], [6, 0, 0]),
        (
            lambda v: fnad.at(np.array([2.0, 5.0]))[[0, 0, 1]].multiply(v).sum(),
            [0, 3, 0],
            [6, 0, 5],
        ),
    ],
    "ties": [
        (lambda m: m.max(1).sum(), [[8, 8, 8], [-4, -1, -1]], [[1 / 3] * 3, [0, 0.5, 0.5]]),
        (lambda x: np.clip(x, x, x), 1, 1),
        (lambda x: np.maximum(x, 0) + np.log1p(np.exp(-abs(x))), 0, 0.5),
        (lambda x: np.logaddexp(x[0], x[1]), [-INF, -INF], [0.5, 0.5]),
        (lambda x: np.linalg.norm(x, INF), [2, -2, 1], [0.5, -0.5, 0]),
    ],
    "indexing": [
        (lambda v: written(0 * v, [2, 0, -1], v) @ [2, 5, 7], [1, 2, 3], [0, 2, 7]),
        (lambda x: written(x, [0, 0], x[[0, 0]] + x).sum(), [1, 1], [1, 2]),
        (lambda v: written(fnp.zeros(2), [0, 0, 1], v) @ [2, 3], 1, 5),
    ],
    "empty": [
        (lambda start: scan_of_nothing(start)[0] ** 2, 4, 8),
        (lambda x: (x * np.zeros((0, 2))).sum(), [1, INF], [0, 0]),
        (lambda x: written(x, x > 0, 1).sum(), np.zeros((2, 0)), np.zeros((2, 0))),
        (np.linalg.det, np.zeros((0, 0)), np.zeros((0, 0))),
    ],
    "degenerate_linalg": [
        (np.linalg.det, RANK_TWO, [[-2, -2, 2], [-2, -2, 2], [2, 2, -2]]),
        (np.linalg.det, np.ones((4, 4)), np.zeros((4, 4))),
        (top_projector_entry, 0, 2),
        (lambda m: np.linalg.norm(m, "nuc"), 2 * np.eye(2), np.eye(2)),
        (lambda t: np.linalg.pinv(t * np.ones((2, 2))).sum(), 1, -1),
    ],
    "mutation": [
        (with_refilled_scratch, [0.5, -0.5], [6, 6]),
        (with_index_changed_after_use, [0, 0, 0], [1, 1, 0]),
        (with_closure_changed_after_use, [0, 0], [1, 1]),
    ],
}


@cases(GRADIENTS)
def test_gradients(case):
    function, x, want = case
    with np.errstate(all="ignore"):
        assert_close(results_of(grad(function), x), want)


def test_hessian_of_a_product_with_two_zeros():
    assert_close(results_of(hessian(np.prod), [0, 6, 0]), [[0, 0, 6], [0, 0, 0], [6, 0, 0]])


def test_a_scan_with_no_steps_stacks_nothing():
    assert_close(results_of(lambda start: scan_of_nothing(start)[1], 4), np.zeros((0, 3)))


def test_a_gradient_has_the_precision_of_its_argument():
    m = np.array([[1, 2], [4, 3]], np.float32)
    got = grad(lambda m: m.max(axis=1) @ np.array([3.0, 0.5]))(m)
    assert_same(got, np.array([[0, 3], [0.5, 0]], np.float32))


def through_two_views(m):
    work = 2.0 * m
    flat, column = work.reshape(-1), work.T[1]
    column *= 5.0
    flat[3] -= 4.0
    return work


def with_overlapping_operands(m):
    y = m.copy()
    y += y.T
    y[0], y[1] = y[1], y[0]
    y /= y[1, 1]
    y[1:] += y[:-1]
    return y


def compensated_sum(x):
    total = error = 0 * x[0]
    for term in x:
        corrected = term - error
        total, error = total + corrected, (total + corrected - total) - corrected
    return total, error


ODD_FLOATS = np.array([0, -0.0, INF, -INF, NAN, 1e308, 5e-324, -1, 0.1, 3])
ODD_INTEGERS = np.array([-(2**63), 2**63 - 1, 9, -9, -7, 7]), np.array([-1, 64, 0, 0, 2, -2])
SLOPES, BYTES = np.linspace(0.1, 0.9, 16), np.array([1, 200], np.uint8)
# A function and its arguments.
EXACT = {
    "jit_rewrite": [
        (lambda x: np.log(np.exp(x)), np.array([800.0, -800.0, 0.0])),
        (lambda a, b, c, d: a * d - b * c, SLOPES, 7 * SLOPES, SLOPES.copy(), 7 * SLOPES),
        (lambda x: (x + 0, 0 - x, x * 0, x - x, x / x, x / 10, x * 2 / 2, x**0.5), ODD_FLOATS),
        (lambda x: ((x + 1e20) - 1e20, np.sqrt(x * x), 1 / (1 / x), x % -1, x // 1), ODD_FLOATS),
        (compensated_sum, np.array([1, 1e-16, 1e-16, 1e-16])),
    ],
    "integer_edge": [
        (lambda a, b: (a // b, a % b, np.fmod(a, b), a << b, a >> b), *ODD_INTEGERS),
        (lambda a: (a + 1 > a, a * 2 // 2, abs(a), a // -1, a << 64), ODD_INTEGERS[0]),
        (lambda a, k: (a < k, a / k), BYTES, 300),
    ],
    "dtype": [
        (lambda flags: (flags**2, flags**3, flags * fnp.real(True)), np.array([True, False])),
        (lambda x, k: (x * np.real(k), x * np.imag(k), x * fnp.imag(1)), np.ones(2, "f4"), 0.1),
        (lambda x: x.astype(np.float16), np.array([1 + 2**-11 + 2**-40, 65519.99, 65520])),
    ],
    "mutation": [
        (through_two_views, np.arange(1.0, 7.0).reshape(2, 3)),
        (with_overlapping_operands, np.arange(1.0, 10.0).reshape(3, 3)),
    ],
}


@cases(EXACT)
def test_compiled_code_gives_the_very_bits_of_numpy(case):
    function, *args = case
    with np.errstate(all="ignore"):
        results = [fnad.tree.leaves(f(*args)) for f in (jit(function), function)]
    for got, want in zip(*results, strict=True):
        np.testing.assert_array_equal(got, want, strict=True)
        assert np.all((np.signbit(got) == np.signbit(want)) | np.isnan(want))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: 2 * x[i],
        lambda x, i: x[:1][i],
        lambda x, i: np.broadcast_to(x[0], (3,))[i],
        lambda x, i: written(x[:1], i, 7.0),
        lambda x, i: np.take_along_axis(x[:, None], i[None], 1),
    ],
)
def test_a_bad_index_raises_on_a_cached_call(function):
    compiled, x = jit(function), np.linspace(0, 1, 5)
    assert_same(compiled(x, np.array([0, -1])), function(x, np.array([0, -1])))
    with pytest.raises(IndexError, match="index 5"):
        compiled(x, np.array([0, 5]))


@pytest.mark.parametrize(
    "function",
    [
        lambda k: written(fnp.zeros(2, np.uint8), 0, k),
        lambda k: fnp.full(2, k, np.uint8),
        lambda k: fnp.array(k, np.uint8),
        lambda k: fnp.array([1, k], np.uint8),
    ],
)
def test_a_python_integer_must_fit_where_it_is_stored(function):
    assert_same(jit(function)(255), function(255))
    with pytest.raises(OverflowError, match="256"):
        jit(function)(256)


def test_static_values_that_compare_equal_share_no_code():
    flags, ones = np.array([True, False]), (True, 1, 1.0)
    bare = jit(lambda m, k: m * k, static_argnums=1)
    boxed = jit(lambda m, ks: m * ks[0], static_argnums=1)
    assert [bare(flags, k).dtype for k in ones] == [bool, int, float]
    assert [boxed(flags, (k,)).dtype for k in ones] == [bool, int, float]
    assert [np.signbit(bare(flags, zero)[0]) for zero in (0.0, -0.0)] == [False, True]


def test_dict_keys_that_compare_equal_share_no_code():
    weighted = jit(lambda terms: sum(weight * x for weight, x in terms.items()))
    assert [weighted({k: np.arange(2)}).dtype for k in (1, 1.0, 1)] == [int, float, int]


def test_an_update_of_integers_by_a_fraction_is_rounded_afterwards():
    halved_twice = lambda x: fnad.at(x)[[0, 0]].multiply(0.5)
    for function in (halved_twice, jit(halved_twice)):
        assert_same(function(np.array([8, 3])), np.array([2, 3]))


def test_a_captured_setting_may_change_between_calls():
    gain = 2.0
    amplify = jit(lambda v: gain * v)
    assert amplify(3.0) == 6
    gain = 5.0
    assert amplify(3.0) == 15


def test_a_backward_rule_is_linear_even_where_a_factor_is_zero():
    function = fnad.custom_vjp(lambda x: x + np.log(1 + x * x) / 2)
    function.defvjp(lambda x: (function(x), x), lambda x, g: (g + g * x / (1 + x * x),))
    assert fnad.jvp(function, (0.0,), (3.0,))[1] == 3


def forward(function):
    return lambda t: fnad.jvp(function, (t,), (1.0,))[1]


@pytest.mark.parametrize("outer", [grad, forward])
@pytest.mark.parametrize("inner", [grad, forward])
@pytest.mark.parametrize(
    "around",
    [
        lambda f: f,
        jit,
        fnad.checkpoint,
        lambda f: lambda b: lax.cond(b > 0, f, np.sin, b),
        lambda f: lambda b: lax.fori_loop(0, 1, lambda _, c: f(c), b),
    ],
)
def test_nested_derivatives_keep_their_variables_apart(outer, inner, around):
    twice_the_square = lambda a: a * inner(around(lambda b: a * a + a * b * b))(1.0)
    assert outer(twice_the_square)(3.0) == 12


@pytest.mark.parametrize("axes", [(2, 1), (None, -1), (1, None)])
@pytest.mark.parametrize(
    "function",
    [
        lambda a, i: np.sort(a + i, axis=-1),
        lambda a, i: np.take_along_axis(a, i, 0),
        lambda a, i: np.linalg.solve(a + 5 * np.eye(3), i[0]),
        lambda a, i: np.cross(a, i, axis=0),
        lambda a, i: np.quantile(a, i[0] / 2, axis=0),
        lambda a, i: fnad.at(a)[i[0], 1].set(a[0]),
    ],
)
def test_vmap_finds_the_batch_among_axes_of_one_length(function, axes):
    random = np.random.default_rng(0)
    cubes = random.random((3, 3, 3)), random.integers(3, size=(3, 3, 3))
    args = [x[0] if axis is None else x for x, axis in zip(cubes, axes)]
    example = lambda k: [x if axis is None else x.take(k, axis) for x, axis in zip(args, axes)]
    want = np.stack([function(*example(k)) for k in range(3)], -1)
    assert_same(vmap(function, axes, -1)(*args), want)


def test_another_thread_finishes_between_two_nested_levels():
    entered, resume, results = threading.Event(), threading.Event(), []

    def paused_square(t):
        entered.set()
        resume.wait(10)
        return t * t

    def outer(a):
        resume.set()
        worker.join(10)
        return grad(lambda b: a * b**3)(a)

    worker = threading.Thread(target=lambda: results.append(grad(paused_square)(5.0)))
    worker.start()
    entered.wait(10)
    assert (grad(outer)(2.0), results) == (36, [10])


def test_a_mean_in_float16_of_more_elements_than_float16_can_count():
    x = np.full(70_000, 0.01, np.float16)
    mean = lambda x: np.mean(x, dtype=np.float16)
    assert fnad.jit(mean)(x) == fnad.jvp(mean, (x,), (x,))[0] == mean(x)


def _pair_energy(distance):
    return lambda x: np.sum(1 / distance(x[:, None] - x)[np.triu_indices(2, 1)])


SMOOTH_AT_A_CUSP = {
    "real": [(lambda x: np.sum(np.abs(3 * x - [3, 0]) ** 2), 18 * np.eye(2))],
    "aperture": [(lambda x: np.sum(np.square(abs(x * [1 + 1j, 0]))), [[4, 0], [0, 0]])],
    "spectrum": [(lambda x: np.sum(abs(np.fft.fft(x - [0, 1])) ** 2), 4 * np.eye(2))],
    "diagonal": [
        (_pair_energy(distance), [[2, -2], [-2, 2]])
        for distance in (
            lambda d: np.linalg.norm(d[..., None], axis=-1),
            lambda d: np.hypot(d, 0),
            lambda d: abs(1j * d),
        )
    ],
}


@cases(SMOOTH_AT_A_CUSP)
def test_second_derivatives_where_a_length_is_zero(case):
    function, want = case
    for second in (hessian(function), fnad.jacrev(grad(function)), hessian(jit(function))):
        assert_close(results_of(second, [1, 2]), want)


def test_the_square_of_a_python_numbers_magnitude():
    assert hessian(lambda s: abs(s) ** 2)(0.0) == hessian(lambda s: np.power(abs(s), 2))(0.0) == 2


def test_the_square_of_an_edited_magnitude_follows_the_edit():
    def f(x):
        size = abs(x)
        size[0] = 3 * x[1]
        return np.sum(size**2)

    assert_close(results_of(grad(f), [1, 2]), [0, 40])


def _forces(x):
    gaps = x[:, None] - x
    squares = gaps**2
    np.fill_diagonal(squares, INF)
    return np.sum(gaps / (squares * np.sqrt(squares)) + gaps / squares**1.5, 1)


CONSTANT_ELEMENTS = {
    "clamp": [
        (lambda x: np.sqrt(np.maximum(x - 1.75, 0)), [[0, 0], [0, 1]]),
        (lambda x: np.sqrt(np.maximum(x[0] - 1.75, 0)), [0, 0]),
        (lambda x: np.arccos(np.clip(2 * x - 2, -1, 1)), [[-2, 0], [0, 0]]),
    ],
    "where": [(lambda x: (4 * np.where(x > 1, x - 1, 0)[::-1]) ** 0.5, [[0, 1], [0, 0]])],
    "write": [(lambda x: np.sqrt(written(x - 1, [0], 0)), [[0, 0], [0, 0.5]])],
    "joined": [(lambda x: np.sqrt(np.cumsum(fnp.r_[0, x[:1]])), [[0, 0], [0.5, 0]])],
    "infinite": [(_forces, [[-4, 4], [4, -4]])],
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@cases(CONSTANT_ELEMENTS)
def test_a_constant_element_has_no_tangent_whatever_the_next_slope(case):
    function, want = case
    for jacobian in (fnad.jacfwd, fnad.jacrev):
        assert_close(results_of(jacobian(function), [1, 2]), want)
    linear = fnad.linearize(function, np.array([1.0, 2]))[1]
    assert_close([linear(np.ones(2))], np.sum(want, -1))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_singularity_beside_constants_still_shows():
    function = lambda x: np.sqrt(np.maximum(x, 0))
    assert fnad.jvp(function, (MIXED,), (np.ones(3),))[1].tolist() == [0, INF, 0.25]
