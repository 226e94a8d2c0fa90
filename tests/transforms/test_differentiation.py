import itertools
import math
import queue
import tracemalloc

import numpy as np
import pytest
import scipy.optimize

import fnad
from fnad import errors
from tests.oracles import assert_same, normal, without_source


def forward(f):
    return lambda x: fnad.jvp(f, (x,), (1.0,))[1]


def linearized(f):
    return lambda x: fnad.linearize(f, x)[1](1.0)


def through_jit(f):
    return fnad.grad(fnad.jit(f))


def through_vmap(f):
    return fnad.grad(lambda x: fnad.vmap(f)(x * np.ones(3)).mean())


DERIVATIVES = [fnad.grad, forward, linearized, through_vmap, fnad.jacrev, fnad.jacfwd]


@pytest.mark.parametrize("stack", list(itertools.product(DERIVATIVES[:4], repeat=3)))
def test_third_derivative_in_any_nesting(stack):
    f = lambda x: np.sin(x) * x
    for derivative in stack:
        f = derivative(f)
    assert f(0.7) == pytest.approx(-3 * math.sin(0.7) - 0.7 * math.cos(0.7))


@pytest.mark.parametrize("outer", [*DERIVATIVES, through_jit])
@pytest.mark.parametrize("inner", [*DERIVATIVES, through_jit])
def test_nested_derivatives_keep_their_variables_apart(outer, inner):
    assert outer(lambda a: a * inner(lambda b: a * a + a * b * b)(1.0))(3.0) == pytest.approx(12)


def test_gradients_have_the_structure_and_dtypes_of_their_arguments():
    params = {"b": [np.float32(2), normal(3, dtype="float32")], "a": normal(2, 3), "unused": 1.0}
    f = lambda p, scale: scale * np.sum(p["a"] * p["b"][1]) * p["b"][0]
    of_params, of_scale = fnad.grad(f, (0, -1))(params, 3.0)
    assert list(of_params) == list(params)
    assert_same(of_params["b"][1], (6 * params["a"].sum(0)).astype("float32"))
    assert type(of_params["b"][0]) is np.float32
    assert of_params["unused"] == 0
    assert_same(of_scale, f(params, 1.0))


def test_auxiliary_results_come_back_plain():
    f = lambda x: (np.sum(x**2), {"double": 2 * x, "label": "text"})
    x = normal(3)
    results = [
        fnad.value_and_grad(f, has_aux=True)(x)[0][1],
        fnad.vjp(f, x, has_aux=True)[2],
        fnad.jvp(f, (x,), (x,), has_aux=True)[2],
        fnad.linearize(f, x, has_aux=True)[2],
        *(d(f, has_aux=True)(x)[1] for d in (fnad.grad, fnad.jacfwd, fnad.jacrev, fnad.hessian)),
    ]
    for aux in results:
        assert aux["label"] == "text"
        assert type(aux["double"]) is np.ndarray
        assert_same(aux["double"], 2 * x)


@pytest.mark.parametrize("jacobian", [fnad.jacfwd, fnad.jacrev])
def test_jacobian_blocks(jacobian):
    a, x = normal(2, 3), normal(3)
    blocks = jacobian(lambda a, x: {"y": a @ x, "s": x.sum()}, (0, 1))(a, x)
    assert_same(blocks["y"], (np.eye(2)[:, :, None] * x, a))
    assert_same(blocks["s"], (np.zeros((2, 3)), np.ones(3)))


def test_scipy_optimize_takes_the_functions_as_they_are():
    f = lambda x: np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)
    assert_same(fnad.hessian(f)(normal(5)), scipy.optimize.rosen_hess(normal(5)))
    both, second = fnad.jit(fnad.value_and_grad(f)), fnad.jit(fnad.hessian(f))
    fit = scipy.optimize.minimize(both, np.zeros(5), jac=True, hess=second, method="trust-exact")
    np.testing.assert_allclose(fit.x, 1, atol=1e-4)


def test_complex_conventions():
    assert fnad.grad(lambda z: abs(z) ** 2)(1 + 2j) == pytest.approx(2 - 4j)
    assert fnad.grad(np.sin, holomorphic=True)(1 + 2j) == pytest.approx(np.cos(1 + 2j))


def test_python_control_flow_follows_values():
    def root(x):
        guess = x
        while abs(guess * guess - x) > 1e-12:
            guess = (guess + x / guess) / 2
        return guess

    for derivative in (fnad.grad, forward, linearized, fnad.jacrev, fnad.jacfwd):
        assert derivative(root)(4.0) == pytest.approx(0.25)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(
    "branch",
    [
        np.log,
        lambda x: np.sqrt(x)[::-1][::-1] * 2,
        lambda x: np.log(x[:, None] * np.ones(3)).sum(1),
        lambda x: np.concatenate([np.sqrt(x[:1]), 1 / x[1:]]),
        lambda x: fnad.jit(np.sqrt)(x)[[0, 1, 2]],
    ],
)
def test_an_element_that_where_left_out_contributes_zero(branch, compiled):
    wrap = fnad.jit if compiled else lambda f: f
    f = lambda x: np.sum(np.where(x > 0, branch(x), 0) ** 2)
    x = np.array([-1.0, 0.0, 2.0])
    gradient, curvature = wrap(fnad.grad(f))(x), wrap(fnad.jacrev(fnad.grad(f)))(x)
    assert list(gradient[:2]) == [0, 0]
    assert np.isfinite(curvature).all()
    assert gradient[2] == pytest.approx((f(x * (1 + 1e-7)) - f(x)) / 2e-7, rel=1e-5)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_real_singularity_is_not_hidden():
    assert np.isnan(fnad.grad(lambda x: 0 * np.sqrt(x))(0.0))


def test_results_share_no_memory():
    x = normal(4)
    a, b = fnad.grad(lambda a, b: np.sum(a + b), (0, 1))(x, x)
    out, pullback = fnad.vjp(lambda v: v, x)
    same, tangent = fnad.jvp(lambda v: v, (x,), (x,))
    arrays = [x, a, b, out, *pullback(x), same, tangent, fnad.vmap(lambda v: v)(x)]
    assert not any(np.shares_memory(p, q) for p, q in itertools.combinations(arrays, 2))


def test_a_pullback_survives_edits_of_its_argument_and_result():
    x = np.zeros(3)
    y, pullback = fnad.vjp(lambda v: np.exp(v) + v * v, x)
    x += 5
    y += 5
    assert_same(pullback(np.ones(3)), (np.ones(3),))


def test_many_reads_of_a_large_array_share_one_buffer():
    x = np.ones(200_000)
    tracemalloc.start()
    gradient = fnad.grad(lambda v: sum(v[i] * v[i + 1] for i in range(0, 2000, 2)))(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert gradient.sum() == 2000
    assert peak < 4 * x.nbytes


def test_stop_gradient():
    assert fnad.grad(lambda x: x * fnad.stop_gradient({"x": x})["x"])(3.0) == 3


def test_check_grads_notices_a_wrong_derivative():
    fnad.check_grads(np.tanh, (normal(3),), order=3)
    with pytest.raises(errors.GradientCheckError, match="order 2"):
        fnad.check_grads(lambda x: x + (x - fnad.stop_gradient(x)) ** 2, (1.0,))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fnad.grad(np.sin)(np.ones(3)), r"returns a scalar, but got float64\[3\]"),
        (lambda: fnad.grad(lambda x: (x, x))(1.0), "has_aux"),
        (lambda: fnad.grad(np.sin)(1), "Write 1.0 for 1"),
        (lambda: fnad.grad(np.sin)(1j), "holomorphic"),
        (lambda: fnad.grad(np.sin, 1)(1.0), "argnums=1 does not fit"),
        (lambda: fnad.grad(np.add, (0, -2))(1.0, 1.0), "twice"),
        (lambda: fnad.grad(np.sin)("text"), "got a str"),
        (lambda: fnad.grad(lambda x: None)(1.0), "returns one scalar"),
        (lambda: fnad.grad(3), "needs a function"),
        (lambda: fnad.grad(lambda x: (x + np.ones(2)).sum())(np.ones(3)), r"\(3,\) \(2,\)"),
        (lambda: fnad.grad(lambda x: (x @ x).sum())(np.ones((3, 2))), "not aligned"),
        (lambda: fnad.jvp(np.sin, (np.ones(2),), (np.ones(3),)), r"tangent is float64\[3\]"),
        (lambda: fnad.jvp(np.sin, 1.0, 1.0), "tuples"),
        (lambda: fnad.jvp(np.sin, (1,), (1,)), "Make that a float"),
        (lambda: fnad.vjp(np.sin, 1.0)[1]([1.0, 1.0]), "cotangent"),
        (lambda: fnad.vmap(np.add)(np.ones(2), np.ones(3)), r"lengths are \[2, 3\]"),
        (lambda: fnad.vmap(np.add, (0,))(np.ones(2), np.ones(2)), "in_axes"),
        (lambda: fnad.vmap(np.sin, 1)(np.ones(2)), "axis 1"),
        (lambda: fnad.vmap(np.sin, out_axes=None)(np.ones(2)), "out_axes is None"),
        (lambda: fnad.vmap(without_source(lambda x: max(x, -x)))(np.ones(2)), "lax.cond"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(errors.FnadError, match=message):
        call()


@pytest.mark.parametrize("transform", [fnad.grad, fnad.jit, forward])
def test_a_traced_array_used_after_its_trace_says_where_it_was_made(transform):
    kept = queue.SimpleQueue()  # The front end cannot see into this, to put the real value there.
    transform(lambda x: kept.put(2 * x) or x)(1.0)
    with pytest.raises(errors.EscapedTracerError, match=r"made by\n.*test_differentiation.py"):
        kept.get() + 1


@pytest.mark.parametrize("axes", list(itertools.product(range(3), repeat=3)))
def test_vmap_on_a_cube_with_the_batch_on_any_axis(axes):
    a, b = normal(3, 3, 3), normal(3, 3, 3, seed=1)
    f = lambda x, y: x @ y.T + x.sum(0)
    looped = [f(a.take(i, axes[0]), b.take(i, axes[1])) for i in range(3)]
    assert_same(fnad.vmap(f, axes[:2], axes[2])(a, b), np.stack(looped, axes[2]))
