"""An element that does not count adds zero to a derivative, and a real singularity still shows."""

import numpy as np
import pytest
import scipy.special as sp

import fnad
from fnad import lax

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

X = np.array([0.0, 1.0, 3.0])
TIMES, GAPS = np.array([0.0, 1.0, 4.0]), np.array([np.nan, 2.0, 5.0])
ALLOWED = np.array([True, False, True])
with np.errstate(divide="ignore"):
    MOVES = np.log([[0.6, 0.4, 0], [0, 0.7, 0.3], [0, 0, 1]])
distances = fnad.jit(lambda x: np.sqrt((x[:, None] - x) ** 2))
clamp = fnad.jit(lambda x: np.maximum(x - 0.5, 0))


def two_writes(x):
    y = np.sqrt(x)
    y[1] = x[2]
    y[0] = 0
    return y


def many_factors(x):
    y = np.maximum(x - 0.5, 0)
    for _ in range(40):
        y = np.sin(y) * 1.5
    return np.sqrt(y)


def filled_in_a_loop(x):
    y = np.zeros(60)
    for i in range(60):
        y[i] = np.log(x[i % 3])
    for i in range(0, 60, 3):
        y[i] = x[1]
    return y[::7]


def chosen_in_a_branch(x):
    return lax.cond(x[1] > 0, np.sqrt, np.cos, x)[1:]


def carried(x):
    y = lax.fori_loop(0, 500, lambda i, y: np.sqrt(y * y + y) / 1.5, x)
    return y[1:]


def hidden_states(x):
    a = MOVES[2, ::-1] + x
    for _ in range(2):
        a = sp.logsumexp(a[:, None] + MOVES, axis=0) + np.sin(x)
    return sp.logsumexp(a)


def policy(x):
    return sp.softmax(np.where(ALLOWED, x, -np.inf))


SMOOTH = {
    "jitted helper": lambda x: distances(x)[np.triu_indices(3, 1)],
    "constant from a jitted helper": lambda x: np.sqrt(clamp(x)),
    "map": lambda x: lax.map(np.log, x)[1:],
    "checkpoint": lambda x: fnad.checkpoint(np.sqrt)(x)[1:],
    "stack": lambda x: np.stack([np.sqrt(x), x])[:, 1],
    "row sums": lambda x: np.log(x[:, None] * [1, 2]).sum(1)[1:],
    "running sum": lambda x: np.cumsum(np.sqrt(x)[::-1])[:2],
    "rows of a product": lambda x: (np.sqrt(x[:, None] * [1, 2]) @ np.ones((2, 2)))[1:],
    "missing rows of a design": lambda x: (np.outer(GAPS, [1, 2, 3]) @ x**2)[1:],
    "columns of a solve": lambda x: np.linalg.solve([[2.0, 1], [1, 3]], np.sqrt([x, 2 * x]))[:, 1:],
    "lines of a transform": lambda x: np.fft.fft(np.sqrt(x[:, None] * [1, 2]))[1:].real,
    "convolution": lambda x: np.convolve(np.sqrt(x), [1.0, 2.0])[2:],
    "sort": lambda x: np.sort(np.log(x))[1:],
    "log1p": lambda x: np.log1p(x - 1)[1:],
    "curvature only": lambda x: (x**1.5)[1:],
    "missing datum": lambda x: (x**2 * GAPS)[1:],
    "two writes": two_writes,
    "many factors": many_factors,
    "filled in a loop": filled_in_a_loop,
    "branch": chosen_in_a_branch,
    "carry": carried,
    "constant zero factor": lambda x: np.sqrt(x[2] * TIMES),
    "constant zero number": lambda x: sum(np.sqrt(x[2] * t) for t in TIMES.tolist()),
    "constant zero numerator": lambda x: (TIMES / x[2]) ** 0.7,
    "zero weight": lambda x: (1 - np.eye(3)) * np.sqrt((x[:, None] - x) ** 2),
    "unreachable states": hidden_states,
    "temperature": lambda x: sp.softmax(np.where(ALLOWED, x, -np.inf) / x[2]),
    "entropy": lambda x: sp.entr(policy(x)).sum(),
    "entropy after underflow": lambda x: sp.entr(sp.softmax(x - [0, 900, 0])).sum(),
    "entropy with an added mask": lambda x: sp.entr(sp.softmax(x + MOVES[0])).sum(),
    "p log p": lambda x: sp.xlogy(policy(x), policy(x)).sum(),
    "divergence": lambda x: sp.rel_entr(policy(x), sp.softmax(x**2)).sum(),
    "divergence of two masked": lambda x: sp.rel_entr(policy(x), policy(x**2)).sum(),
}


def differences(f, x, h=1e-5):
    """Steps are only upwards, as below zero the functions are NaN."""
    at = lambda k, e: np.asarray(f(x + k * h * e))
    return np.stack([(4 * at(1, e) - at(2, e) - 3 * at(0, e)) / (2 * h) for e in np.eye(3)], -1)


def eager(function):
    return function


WAYS = [eager, pytest.param(fnad.jit, marks=pytest.mark.slow)]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", SMOOTH)
def test_first_derivatives(name, way):
    f = SMOOTH[name]
    want = differences(f, X)
    for jacobian in (fnad.jacrev, fnad.jacfwd):
        np.testing.assert_allclose(way(jacobian(f))(X), want, 1e-6, 1e-7)
    total = way(fnad.grad(lambda x: np.sum(f(x))))(X)
    np.testing.assert_allclose(total, want.reshape(-1, 3).sum(0), 1e-6, 1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("way", [eager, fnad.jit])
@pytest.mark.parametrize("name", SMOOTH)
def test_second_derivatives(name, way):
    gradient = fnad.grad(lambda x: np.sum(np.sin(SMOOTH[name](x))))
    want = differences(gradient, X)
    for jacobian in (fnad.jacrev, fnad.jacfwd):
        np.testing.assert_allclose(way(jacobian(gradient))(X), want, 1e-5, 1e-6)


SINGULAR = {
    "square of a root": lambda x: np.sqrt(x) ** 2,
    "root of a cube": lambda x: np.cbrt(x * x * x),
    "product of roots": lambda x: np.sqrt(x) * np.sqrt(x),
    "exponential of a logarithm": lambda x: np.exp(np.log(x)),
    "saturation": lambda x: 1 / (1 + 2 / x),
    "product of poles": lambda x: 1 / (1 + x**-0.5 * x**-0.5),
    "sum in log space": lambda x: np.exp(sp.logsumexp(np.log(x)[:, None], axis=1)),
    "through a loop": lambda x: lax.map(np.sqrt, x) ** 2,
    "through a jitted helper": lambda x: fnad.jit(np.square)(np.sqrt(x)),
    "entropy": sp.entr,
    "logarithm after underflow": lambda x: np.log(np.exp(x - [900, 0, 0])),
    "missing datum": lambda x: x * GAPS,
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", SINGULAR)
def test_a_real_singularity_shows_in_its_own_entry_alone(name, way):
    for jacobian in (fnad.jacrev, fnad.jacfwd):
        is_bad = ~np.isfinite(way(jacobian(SINGULAR[name]))(X))
        assert np.argwhere(is_bad).tolist() == [[0, 0]]


@pytest.mark.parametrize("way", [eager, fnad.jit])
def test_a_constant_zero_has_a_derivative_for_an_outer_transform(way):
    inner = lambda t: fnad.grad(lambda d: np.sin(d * t).sum())(2.0)
    want = np.cos(2 * TIMES) - 2 * TIMES * np.sin(2 * TIMES)
    np.testing.assert_allclose(way(fnad.grad(inner))(TIMES), want)


def test_a_pullback_can_be_transposed_at_zero():
    a = np.array([[2.0, 1.0], [1.0, 4.0]])
    f = lambda a: np.linalg.eigh(a)[1]
    pullback = fnad.vjp(f, a)[1]
    (pushed,) = fnad.vjp(pullback, np.zeros((2, 2)))[1]((a**2,))
    np.testing.assert_allclose(pushed, fnad.jvp(f, (a,), (a**2,))[1])


def test_compiled_code_takes_up_masks_when_it_first_needs_them():
    gradient = fnad.jit(fnad.grad(lambda x: np.sqrt(x)[1:].sum()))
    for first in (1.0, 1.0, 0.0, 0.0, 1.0):
        np.testing.assert_array_equal(gradient(np.array([first, 4.0])), [0, 0.25])


def test_a_derivative_of_a_compiled_derivative_keeps_its_masks():
    gradient = fnad.jit(fnad.grad(lambda x: (x**1.5)[1:].sum()))
    got = fnad.grad(lambda x: gradient(x).sum())(np.array([0.0, 4.0]))
    np.testing.assert_array_equal(got, [0, 0.375])


@pytest.mark.parametrize("way", [eager, fnad.jit])
def test_what_follows_a_derivative_has_no_mask(way):
    f = lambda x: fnad.grad(lambda x: x[1:].sum())(x) * GAPS
    np.testing.assert_array_equal(way(f)(X), GAPS)


@pytest.mark.parametrize("way", [eager, fnad.jit])
def test_a_rule_of_the_user_runs_once_and_sees_no_accidental_nan(way):
    seen = []

    @fnad.custom_vjp
    def cleaned(x):
        return x

    cleaned.defvjp(lambda x: (x, None), lambda _, g: seen.append(1) or (np.nan_to_num(g),))
    f = lambda x: (lambda y: np.sqrt(y)[1:].sum() + y.sum())(cleaned(x))
    np.testing.assert_array_equal(way(fnad.grad(f))(np.array([0.0, 4.0])), [1, 1.25])
    assert seen == [1]


def test_a_program_with_effects_is_not_run_again(capsys):
    def f(x):
        fnad.debug_print("once")
        return np.sqrt(x)[1:].sum()

    np.testing.assert_array_equal(fnad.jit(fnad.grad(f))(np.array([0.0, 4.0])), [0, 0.25])
    assert capsys.readouterr().out == "once\n"


def test_graphs_keep_structural_zeros(tmp_path):
    gradient, x = fnad.grad(lambda x: np.sqrt(x)[1:].sum()), np.array([0.0, 4.0])
    fnad.trace(gradient, x).save(tmp_path / "graph")
    for function in (fnad.load(tmp_path / "graph"), fnad.incremental(gradient)):
        np.testing.assert_array_equal(function(x), [0, 0.25])
    assert fnad.trace(gradient, x).profile(x).steps


@pytest.mark.parametrize("total", [np.sum, lambda g: np.sum(g**2)])
def test_the_total_of_a_compiled_gradient_has_its_zeros(total):
    slopes = fnad.grad(lambda x: np.sum(np.sqrt(x)[1:]))
    x = np.arange(30.0)
    np.testing.assert_allclose(fnad.jit(lambda x: total(slopes(x)))(x), total(0.5 / np.sqrt(x[1:])))
