"""What a rule may do: differ from the code, branch, close over values, take pytrees."""

import functools
import math
import pickle
import threading

import numpy as np
import pytest
from scipy.sparse import diags
from scipy.sparse.linalg import splu

import fnad
import fnad.numpy as fnp
from fnad import grad, jit, lax, vmap
from fnad.errors import ArgumentError, UnsupportedError
from tests.custom.functions import saves_input
from tests.oracles import assert_same, normal

X = normal(3)
WAYS = {
    "eager": grad,
    "jit grad": lambda f, *a: jit(grad(f, *a)),
    "grad jit": lambda f, *a: grad(jit(f), *a),
}
every_way = pytest.mark.parametrize("derive", WAYS.values(), ids=WAYS)


def with_backward(rule, **options):
    function = fnad.custom_function(lambda ctx, x: x * 1.0, **options)
    function.backward(rule)
    return function


def test_forward_and_backward_may_branch_on_values():
    @fnad.custom_function
    def kinked(ctx, x):
        ctx.save_for_backward(x)
        return x * x if x > 0 else -x

    @kinked.backward
    def _(ctx, g):
        (x,) = ctx.saved_tensors
        return 2 * x * g if x > 0 else -g

    for derive in (grad, fnad.jacfwd, fnad.jacrev):
        assert (derive(kinked)(3.0), derive(kinked)(-3.0)) == (6, -1)
        assert derive(fnad.jacfwd(kinked))(3.0) == 2


def test_an_eager_forward_runs_once_on_real_arrays_and_knows_what_is_needed():
    seen = []

    @fnad.custom_function
    def product(ctx, a, b, n):
        seen.append((type(a), ctx.needs_input_grad))
        ctx.a, ctx.shape = a, a.shape
        return a * b * n

    @product.backward
    def _(ctx, g):
        seen.append((ctx.shape, ctx.needs_input_grad))
        return None, 2 * g * ctx.a, None

    assert_same(grad(lambda b: product(X, b, n=2).sum())(X), 2 * X)
    assert seen == [(np.ndarray, (False, True, False)), ((3,), (False, True, False))]


@every_way
def test_pytrees_several_outputs_and_none(derive):
    @fnad.custom_function
    def layer(ctx, params, x):
        ctx.params, ctx.x = params, x
        return {"y": params["w"] * x + params["b"]}, np.argmax(x), x * 2

    @layer.backward
    def _(ctx, g, of_index, of_double):
        return {"b": None, "w": g["y"] * ctx.x}, g["y"] * ctx.params["w"] + 2 * of_double

    loss = lambda params, x: layer(params, x)[0]["y"].sum()
    found = derive(loss, (0, 1))({"w": 2 * X, "b": X}, X)
    assert_same(found, ({"w": X, "b": 0 * X}, 2 * X))


@every_way
def test_the_rule_is_used_rather_than_the_code(derive):
    clipped = with_backward(lambda ctx, g: np.clip(g, -1, 1))
    assert_same(derive(lambda x: np.sum(clipped(x) * [0.5, 4, -4]))(X), np.array([0.5, 1, -1]))


def test_each_example_has_its_own_cotangent_of_a_shared_argument():
    @fnad.custom_vjp
    def add(shared, x):
        return shared + x

    add.defvjp(lambda a, b: (a + b, None), lambda _, g: (np.clip(g, -1, 1), g))
    assert grad(lambda s: np.sum(5 * vmap(add, (None, 0))(s, X)))(0.0) == 3


def scale_gradient(x, factor):
    return with_backward(lambda ctx, g: g * factor)(x)


def scale_both(x, factor):
    function = fnad.custom_jvp(lambda x: x * factor)
    function.defjvps(lambda t, out, x: t * factor)
    return function(x)


def scale_by_setting(x, factor):
    function = fnad.custom_vjp(lambda k, x: x, nondiff_argnums=(0,))
    function.defvjp(lambda k, x: (x, None), lambda k, _, g: (g * k,))
    return function(factor, x)


@every_way
@pytest.mark.parametrize("scale", [scale_gradient, scale_both, scale_by_setting])
def test_rules_may_use_the_tracers_of_jit_vmap_and_scan(derive, scale):
    def scanned(x, factors):
        return lax.scan(lambda c, k: (scale(c, k), None), x, factors)[0]

    assert_same(derive(lambda x, k: scale(x, k[0] * 2))(1.0, X), 2 * X[0])
    assert_same(derive(lambda x, k: vmap(lambda k: scale(x, k))(k).sum())(1.0, X), X.sum())
    assert_same(vmap(derive(scale), (None, 0))(1.0, X), X)
    assert_same(derive(scanned)(1.0, X), X.prod())
    assert_same(fnad.jacfwd(jit(scanned))(1.0, X), X.prod())


@every_way
def test_a_rule_that_is_traced_late_sees_a_loop_variable_as_it_was(derive):
    def scaled(x):
        for k in (2.0, 3.0):
            reverse, forward = fnad.custom_vjp(lambda x: x * k), fnad.custom_jvp(lambda x: x * k)  # noqa: B023
            reverse.defvjp(lambda x: (x * k, k), lambda factor, g: (g * factor,))  # noqa: B023
            forward.defjvps(lambda t, out, x: t * k)  # noqa: B023
            x = forward(reverse(x))
        return x

    assert derive(scaled)(1.0) == 36


@every_way
def test_a_recursive_rule_keeps_its_closure_at_every_order(derive):
    def exponentials(x, factors):
        total = 0.0
        for k in factors:
            f = fnad.custom_jvp(lambda x: np.exp(k * x))  # noqa: B023
            f.defjvp(lambda xs, ts: (f(*xs), k * f(*xs) * ts[0]))  # noqa: B023
            total += f(x)
        return total

    assert_same(grad(grad(derive(exponentials)))(0.5, X), np.sum(X**3 * np.exp(X / 2)))


def test_a_staged_backward_may_write_to_what_its_forward_made():
    @fnad.custom_function
    def sine(ctx, x):
        ctx.slope = np.cos(x)
        return np.sin(x)

    @sine.backward
    def _(ctx, g):
        ctx.slope *= g
        return ctx.slope

    assert_same(grad(jit(lambda x: 2 * sine(x).sum()))(X), 2 * np.cos(X))


@every_way
def test_a_gradient_that_is_not_needed_is_not_checked(derive):
    add = fnad.custom_function(lambda ctx, a, b: a + b)
    add.backward(lambda ctx, g: (g, g))
    assert_same(derive(lambda x, b: add(add(x, b), [1, 2, 3]).sum())(X, 1.0), np.ones(3))


def test_a_jvp_rule_that_calls_its_function_may_branch_at_every_order():
    cube = fnad.custom_jvp(lambda x: max(x, 0.0) ** 3)
    cube.defjvp(lambda xs, ts: (cube(*xs), 3 * cube(*xs) / xs[0] * ts[0] if xs[0] > 0 else 0.0))
    assert_same(
        [grad(grad(cube))(2.0), fnad.hessian(cube)(2.0), grad(cube)(-1.0)], [12.0, 12.0, 0.0]
    )


def test_a_rule_is_not_traced_until_it_is_needed():
    function = with_backward(lambda ctx, g: 1 / 0)
    assert_same(vmap(jit(function))(X), X)


@pytest.mark.parametrize("stage", [lambda f: f, jit], ids=["eager", "jit"])
@pytest.mark.parametrize(
    "rule",
    [
        lambda g: np.clip(g, -1, 1),
        lambda g: g / np.sqrt(np.sum(g * g)),
        lambda g: np.where(g > 0, g, 0),
        lambda g: g + 1,
        lambda g: X,
        np.sign,
        lambda g: lax.while_loop(lambda u: u.sum() > 1, lambda u: u / 2, g),
    ],
)
def test_forward_mode_refuses_a_backward_that_is_not_linear(stage, rule):
    with pytest.raises(UnsupportedError, match="<lambda>, but that is not linear"):
        fnad.jvp(stage(with_backward(lambda ctx, g: rule(g))), (X,), (X,))


def _shifted(g):
    out = fnp.zeros(3)
    out[1:] += g[:-1]
    return out


@pytest.mark.parametrize("stage", [lambda f: f, jit], ids=["eager", "jit"])
@pytest.mark.parametrize(
    "rule",
    [
        _shifted,
        lambda g: np.outer(X, X + 1) @ g - g.mean() / X,
        lambda g: np.where(X > 0, np.cumsum(g), 0)[[2, 0, 0]],
        lambda g: lax.scan(lambda c, x: (c * 0.5 + x, c), 0.0, g)[1],
        lambda g: lax.fori_loop(0, 3, lambda i, u: u * X + g, np.zeros(3)),
    ],
)
def test_forward_mode_transposes_a_linear_backward(stage, rule):
    function = stage(with_backward(lambda ctx, g: rule(g)))
    assert_same(fnad.jacfwd(function)(X), np.stack([rule(row) for row in np.eye(3)]))


def test_complex_rules_transpose_without_conjugating():
    z = normal(3, dtype=complex)
    assert_same(fnad.jvp(saves_input, (z, z), (z, 0 * z))[1], np.cos(z) * z * z)


@every_way
def test_custom_jvp_keeps_an_unselected_nan_out(derive):
    root = fnad.custom_jvp(lambda x: np.sqrt(x))
    root.defjvps(lambda t, out, x: t / (2 * out))
    with np.errstate(invalid="ignore"):
        found = derive(lambda x: np.where(x > 0, root(x), 0).sum())(np.array([-1.0, 4.0]))
    assert_same(found, np.array([0, 0.25]))


def test_a_saved_buffer_that_is_refilled_keeps_its_value():
    scratch = np.empty(3)

    @fnad.custom_function
    def square(ctx, x):
        ctx.slope = np.multiply(2, x, out=scratch)
        return x * x

    square.backward(lambda ctx, g: g * ctx.slope)
    assert_same(grad(lambda x: square(square(x)).sum())(X), 4 * X**3)


def test_a_forward_that_draws_random_numbers_is_not_silently_rerun():
    random = np.random.default_rng(0)

    @fnad.custom_function
    def noisy(ctx, x):
        ctx.scaled = x * random.normal()
        return ctx.scaled * x

    noisy.backward(lambda ctx, g: 2 * g * ctx.scaled)
    with pytest.raises(UnsupportedError, match="random numbers"):
        grad(grad(noisy))(1.0)


def untraceable(calls):
    @fnad.custom_function(opaque=True, out_like=lambda x: x)
    def sine(ctx, x):
        calls.append(x)
        if x > 10:
            raise KeyError("too large")
        ctx.slope = math.cos(x)
        return math.sin(x)

    sine.backward(lambda ctx, g: float(g) * ctx.slope)
    return sine


@every_way
def test_an_opaque_function_runs_once_for_each_example(derive):
    calls = []
    sine = untraceable(calls)
    assert_same(derive(lambda x: vmap(sine)(x).sum())(X), np.cos(X))
    assert calls == list(X)


def test_an_untraceable_backward_serves_reverse_mode_only():
    sine = untraceable([])
    assert_same(fnad.jacrev(lambda x: sine(x) * X)(1.0), np.cos(1) * X)
    assert vmap(sine)(np.zeros(0)).shape == (0,)
    with pytest.raises(TypeError, match="backward rule of the custom function sine"):
        fnad.jvp(sine, (1.0,), (1.0,))


def test_an_opaque_function_may_save_a_factorisation():
    @fnad.custom_function(opaque=True, out_like=lambda b: b)
    def solve(ctx, b):
        ctx.lu = splu(diags(X).tocsc())
        return ctx.lu.solve(b)

    solve.backward(lambda ctx, g: ctx.lu.solve(g, "T"))
    for jacobian in (fnad.jacrev(solve), jit(fnad.jacrev(solve))):
        assert_same(jacobian(X), np.diag(1 / X))
    with pytest.raises(TypeError, match="backward rule of solve cannot be traced"):
        fnad.jacfwd(solve)(X)


@pytest.mark.parametrize("transform", [jit, vmap, lambda f: jit(vmap(grad(f)))])
def test_the_exceptions_of_an_opaque_function_reach_the_caller(transform):
    with pytest.raises(KeyError, match="too large"):
        transform(untraceable([]))(11.0 if transform is jit else np.array([1.0, 11.0]))


@pytest.mark.parametrize("second", [grad, fnad.jacfwd, lambda f: jit(grad(f))])
def test_an_opaque_intermediate_has_no_derivative(second):
    sine = untraceable([])
    sine.backward(lambda ctx, g: g * ctx.slope)
    with pytest.raises(UnsupportedError, match="sine has no second derivative"):
        second(grad(sine))(1.0)


def test_an_opaque_function_may_overwrite_its_arguments():
    @fnad.custom_function(opaque=True, out_like=np.empty(3, np.float32))
    def doubled(ctx, x):
        x *= 2
        return x

    x = X.copy()
    for function in (doubled, jit(doubled)):
        assert_same(function(x), np.float32(2 * X))
    assert_same(x, X)


def test_a_fixed_point_differentiates_implicitly():
    def iterate(step, z):
        unfinished = lambda s: np.abs(s[0] - s[1]) > 1e-15
        return lax.while_loop(unfinished, lambda s: (s[1], step(s[1])), (z, step(z)))[1]

    @functools.partial(fnad.custom_vjp, nondiff_argnums=(0,))
    def fixed_point(f, a, z):
        return iterate(lambda z: f(a, z), z)

    def forward(f, a, z):
        z = fixed_point(f, a, z)
        return z, (a, z)

    def backward(f, saved, g):
        _, pull = fnad.vjp(f, *saved)
        return pull(iterate(lambda u: g + pull(u)[1], g))[0], None

    fixed_point.defvjp(forward, backward)
    root = lambda a: fixed_point(lambda a, z: (z + a / z) / 2, a, a)
    a = np.array([2.0, 3.0])
    assert_same(jit(vmap(grad(root)))(a), 0.5 / np.sqrt(a))
    assert_same(jit(grad(lambda a: vmap(root)(a).sum()))(a), 0.5 / np.sqrt(a))


def test_the_registry_replaces_a_rerun_definition_and_refuses_another():
    def define():
        @fnad.custom_function(name="tests.rerun")
        def first(ctx, x):
            return x

        return first

    define()
    assert define() is fnad.registry.functions["tests.rerun"]
    with pytest.raises(ArgumentError, match=r"'tests.rerun' belongs to .*first"):
        fnad.custom_function(lambda ctx, x: x, name="tests.rerun")
    with pytest.raises(TypeError):
        fnad.registry.functions["other"] = define
    assert "saves_input" not in fnad.registry.functions


def test_the_registry_can_be_read_while_threads_add_to_it():
    def add(thread):
        for i in range(50):
            fnad.custom_function(lambda ctx, x: x, name=f"tests.thread.{thread}.{i}")

    names = iter(fnad.registry.functions)
    threads = [threading.Thread(target=add, args=(i,)) for i in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert not any(name.startswith("tests.thread.") for name in names)
    assert sum(name.startswith("tests.thread.") for name in fnad.registry.functions) == 200


def test_it_pickles_by_name():
    assert pickle.loads(pickle.dumps(saves_input)) is saves_input
