"""Each mistake gets an error that names the function, with what was received and expected."""

import numpy as np
import pytest

import fnad
from fnad import grad, jit, vmap
from fnad.errors import ArgumentError, FnadError, ShapeError, UnsupportedError
from tests.custom.test_behaviour import every_way, scale_both, scale_by_setting, scale_gradient

X = np.array([1.0, 2.0, 3.0])


def pair_with(rule, **options):
    @fnad.custom_function(**options)
    def pair(ctx, a, b, *, scale=1.0):
        return a * scale, b["leaf"]

    if rule:
        pair.backward(rule)
    return pair


@every_way
@pytest.mark.parametrize("options", [{}, {"opaque": True, "out_like": (X, X)}])
@pytest.mark.parametrize(
    ("rule", "error", "message"),
    [
        (None, UnsupportedError, "pair is differentiated, but has no backward"),
        (lambda ctx, g: g, ArgumentError, "pair.*received 2 outputs, expected 1"),
        (lambda ctx, g, h: g, ArgumentError, "pair.*received 1, expected 2"),
        (lambda ctx, g, h: (g, h, h), ArgumentError, "pair.*received 3, expected 2"),
        (lambda ctx, g, h: (g[:2], None), ShapeError, r"pair.*received \(2,\), expected \(3,\)"),
        (lambda ctx, g, h: (g, h), ArgumentError, "pair.*argument 1 of the wrong structure"),
        (lambda ctx, g, h: ("g", None), ArgumentError, "pair.*received str"),
    ],
)
def test_a_wrong_backward(derive, options, rule, error, message):
    pair = pair_with(rule, **options)
    with pytest.raises(error, match=message):
        derive(lambda x: pair(x, {"leaf": x})[0].sum())(X)


def test_the_wrong_number_of_inputs():
    with pytest.raises(ArgumentError, match=r"pair.*received 3 by position, expected 2"):
        pair_with(None)(X, X, X)


@every_way
@pytest.mark.parametrize("options", [{}, {"opaque": True, "out_like": (X, X)}])
def test_a_differentiated_setting(derive, options):
    pair = pair_with(lambda ctx, g, h: (g, None), **options)
    with pytest.raises(ArgumentError, match=r"pair.*setting `scale`"):
        derive(lambda s: pair(X, {"leaf": X}, scale=s)[0].sum())(2.0)


def closing_forward(x, w, **options):
    function = fnad.custom_function(lambda ctx, x: x * w, **options)
    function.backward(lambda ctx, g: g)
    return function(x)


@every_way
@pytest.mark.parametrize(
    "function",
    [
        closing_forward,
        lambda x, w: closing_forward(1.0, w),
        lambda x, w: closing_forward(x, w, opaque=True, out_like=0.0),
        scale_gradient,
        scale_both,
        lambda x, w: scale_both(1.0, w),
    ],
)
def test_closing_over_a_differentiated_value(derive, function):
    with pytest.raises(ArgumentError, match="<lambda> closes over a differentiated"):
        derive(lambda x: function(x, 2 * x))(1.0)


@every_way
def test_a_differentiated_nondiff_argument(derive):
    with pytest.raises(ArgumentError, match="nondiff argument 0"):
        derive(lambda x: scale_by_setting(x, x))(1.0)


@pytest.mark.parametrize("transform", [lambda f: f, jit])
@pytest.mark.parametrize("out_like", [X, (X, X[:2]), (X, X.astype(int))])
def test_results_that_do_not_fit_out_like(transform, out_like):
    pair = pair_with(None, opaque=True, out_like=out_like)
    with pytest.raises(
        ArgumentError, match=r"pair do not match its out_like: received 2.*expected"
    ):
        transform(pair)(X, {"leaf": X})


def test_out_like_is_needed_only_when_values_are_unknown():
    pair = pair_with(lambda ctx, g, h: (g, None), opaque=True)
    assert grad(lambda x: pair(x, {"leaf": x})[0])(1.0) == 1
    with pytest.raises(ArgumentError, match="pair needs out_like"):
        vmap(pair)(X, {"leaf": X})


@every_way
def test_rules_that_do_not_return_a_pair(derive):
    reverse, forward = fnad.custom_vjp(lambda x: x), fnad.custom_jvp(lambda x: x)
    reverse.defvjp(lambda x: x, lambda _, g: (g,))
    forward.defjvp(lambda primals, tangents: tangents[0])
    for function in (reverse, forward):
        with pytest.raises(ArgumentError, match=r"<lambda>.*received 1 outputs, expected 2"):
            derive(function)(1.0)


@every_way
def test_a_jvp_rule_that_is_missing_or_not_linear(derive):
    function = fnad.custom_jvp(lambda x: x)
    with pytest.raises(UnsupportedError, match=r"no derivative rule.*defjvp"):
        derive(function)(1.0)
    function.defjvps(lambda t, out, x: t * t)
    with pytest.raises(UnsupportedError, match="not linear in its tangents"):
        derive(function)(1.0)


def test_a_staged_rule_must_give_the_functions_results():
    function = fnad.custom_vjp(lambda x: x)
    function.defvjp(lambda x: (x[:2], None), lambda _, g: (g,))
    with pytest.raises(ArgumentError, match=r"forward rule: received 1 \(float64\[2\]\)"):
        jit(grad(lambda x: function(x).sum()))(X)


@pytest.mark.parametrize(
    "define",
    [
        lambda: fnad.custom_function("name"),
        lambda: fnad.custom_function(lambda: 0),
        lambda: fnad.custom_function(lambda ctx: 0, name=3),
        lambda: fnad.custom_function(lambda ctx: 0, out_like=X),
        lambda: fnad.custom_vjp(lambda x: x, nondiff_argnames=["y"]),
        lambda: fnad.custom_vjp(lambda x: x, nondiff_argnums=[1])(X),
    ],
)
def test_a_bad_definition(define):
    with pytest.raises(FnadError):
        define()
