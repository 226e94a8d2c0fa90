"""Holds the traits that each primitive declares, or omits, to what the primitive really does."""

import contextlib
import functools
import itertools

import numpy as np
import pytest
import scipy.special
from hypothesis import given, settings
from hypothesis import strategies as st

import fnad
from fnad.backends.llvm import elementary, scalars
from fnad.core.traits import CHEAP, COSTLY, FIRST_OPERAND, SLOW
from fnad.numpy.handles.convert import apply
from fnad.primitives.elementwise import elementwise, signature_of
from fnad.primitives.special.scipy_ufuncs import ORIGINS
from tests.oracles import assert_same
from tests.primitives.table import load

CASES = load()
PRIMITIVES = fnad.registry.primitives
briefly = settings(max_examples=10)


def those(condition):
    return pytest.mark.parametrize("name", sorted(n for n, p in PRIMITIVES.items() if condition(p)))


def has_varying_slopes(primitive):
    is_marker = primitive.moves == FIRST_OPERAND
    return (
        primitive.signature and primitive.is_differentiable and not (primitive.linear or is_marker)
    )


# Poles, branch points and ends of domains, with values on both sides of them.
REAL_EDGES = [-2.5, -2, -1, -0.5, -np.exp(-1), 0, 0.5, 1, 1.5, 2, 3]
EDGES = {
    "d": np.array(REAL_EDGES),
    "D": np.array([*REAL_EDGES, 1j, -1j, 2j, 1 + 1j]),
    "l": np.arange(-1, 4, dtype="l"),
    np.dtype(np.int64).char: np.arange(-1, 4),  # Which is "l" too, except on Windows.
}
PARAMS = {"sinc": {"order": 0}}
DOMAINS = {
    "length": lambda squares: squares.real >= 0,
    # Their derivatives raise below zero.
    "riemann_zeta": lambda x: x.real >= 0,
    "hurwitz_zeta": lambda x, q: x.real >= 0,
    "lambertw": lambda z, branch, tolerance: tolerance > 0,
}


def operand_dtypes(primitive):
    """Every combination of float64, complex128 and integers that it takes with no cast."""
    for count in range(1, 5):
        for dtypes in itertools.product(map(np.dtype, EDGES), repeat=count):
            with contextlib.suppress(TypeError, ValueError):
                if primitive.signature(*dtypes)[:-1] == dtypes:
                    yield dtypes


def edge_operands(name):
    """For each combination of dtypes, operands that run through all combinations of edges."""
    for dtypes in operand_dtypes(PRIMITIVES[name]):
        if any(dtype.kind in "fc" for dtype in dtypes):
            args = [x.ravel() for x in np.meshgrid(*[EDGES[dtype.char] for dtype in dtypes])]
            inside = DOMAINS[name](*args) if name in DOMAINS else slice(None)
            yield [x[inside] for x in args]


def of_one_operand(name, args, position):
    params = PARAMS.get(name, {})
    return lambda x: apply(PRIMITIVES[name], *args[:position], x, *args[position + 1 :], **params)


def slope_of(function):
    return lambda x: fnad.jvp(function, (x,), (np.ones(x.shape, x.dtype),))[1]


@functools.cache
def probes(name):
    """`(args, position, bad)`: where the derivative in one operand is not finite."""
    found = []
    for args in edge_operands(name):
        for position in [i for i, x in enumerate(args) if x.dtype.kind in "fc"]:
            derivative = slope_of(of_one_operand(name, args, position))
            with contextlib.suppress(fnad.errors.UnsupportedError):
                found.append((args, position, ~np.isfinite(derivative(args[position]))))
    return found


quietly = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@quietly
@those(has_varying_slopes)
def test_a_singular_element_that_does_not_count_has_derivative_zero(name):
    for args, position, bad in probes(name):
        # One singular element, followed by the regular ones.
        order = [*np.flatnonzero(bad)[:1], *np.flatnonzero(~bad)]
        if not bad.any() or len(order) == 1:
            continue
        args = [x[order] for x in args]
        function, x = of_one_operand(name, args, position), args[position]
        unread = fnad.grad(lambda x, f=function: f(x)[1:].real.sum())(x)
        held = slope_of(lambda moving, f=function, x=x: f(np.concatenate([x[:1], moving[1:]])))(x)
        assert unread[0] == held[0] == 0
        assert np.isfinite(unread).all()
        assert np.isfinite(held).all()


@quietly
@pytest.mark.parametrize("compiled", [lambda function: function, fnad.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("jacobian", [fnad.jacrev, fnad.jacfwd])
@pytest.mark.parametrize(
    ("function", "edge", "slope"),
    [
        (np.log1p, -1.0, lambda x: 1 / (1 + x)),
        (np.arccosh, 1.0, lambda x: (x * x - 1) ** -0.5),
        (scipy.special.gammaln, 0.0, scipy.special.digamma),
    ],
)
def test_an_unread_singular_element_in_ordinary_code(function, edge, slope, jacobian, compiled):
    q = np.array([edge, 2.0, 3.0])
    got = compiled(jacobian(lambda q: function(q)[1:].sum()))(q)
    assert_same(got, np.array([0, *slope(q[1:])]))


def test_an_elementwise_primitive_cannot_leave_its_traits_unsaid():
    parts = "unsaid", lambda xp, x: x, signature_of(np.sin), lambda g, y, x: g / x
    with pytest.raises(TypeError, match="cost"):
        elementwise(*parts)
    assert "unsaid" not in PRIMITIVES


@those(lambda primitive: primitive.moves and primitive.linear)
@briefly
@given(data=st.data())
def test_what_moves_elements_moves_a_mask_likewise(name, data):
    """The reference result of positive numbers and zeros is positive just where the mask goes."""
    primitive, example = PRIMITIVES[name], data.draw(CASES[name])
    random = np.random.default_rng(data.draw(st.integers(0, 99)))
    masks, numbers, types = [None] * len(example.args), list(example.args), list(example.args)
    for i in range(len(masks))[primitive.moves]:
        masks[i] = types[i] = np.asarray(random.random(numbers[i].shape) < 0.5)
        numbers[i] = masks[i].astype(numbers[i].dtype)
    want = np.asarray(example.reference(*numbers)) != 0
    params = {key: value for key, value in example.params.items() if key != "donate"}
    got = primitive.jvp(masks, want, *types, **params)
    assert got.dtype == bool
    np.testing.assert_array_equal(np.broadcast_to(got, want.shape), want)


@quietly
@those(
    lambda primitive: has_varying_slopes(primitive) or (primitive.moves and not primitive.linear)
)
def test_what_chooses_an_operand_by_value_says_that_it_moves_elements(name):
    primitive, args = PRIMITIVES[name], next(edge_operands(name))
    out = primitive(*args, **PARAMS.get(name, {}))
    assert bool(primitive.moves) == np.any([out == x for x in args], axis=0).all()


@those(lambda primitive: primitive.cost != COSTLY)
def test_what_claims_a_low_cost_is_neither_a_polynomial_nor_a_library_call(name):
    primitive = PRIMITIVES[name]
    assert primitive.cost in (CHEAP, SLOW)
    assert name not in elementary.FUNCTIONS
    assert primitive not in ORIGINS
    native = any(scalars.has_operation(name, [np.dtype(char)]) for char in "dl")
    has_own_lowering = name in ("where", "bitcast", "position", "without_nan")
    assert native or has_own_lowering or primitive.moves == FIRST_OPERAND  # A marker is no work.


@those(lambda primitive: primitive.recomputed and not primitive.linear)
def test_what_a_loop_recomputes_is_cheap_or_has_no_derivative(name):
    assert PRIMITIVES[name].cost == CHEAP or not PRIMITIVES[name].is_differentiable
