"""One definition under every transform, against the same function in plain NumPy."""

import numpy as np
import pytest

import fnad
from fnad import grad, jit, lax, vmap
from fnad.core.program import Node, Program, verify
from fnad.core.staging import stage
from fnad.core.types import type_of
from fnad.errors import UnsupportedError
from fnad.graph.saving.custom_calls import MOST_NESTED_RULES, freeze, thaw
from fnad.numpy.handles.convert import apply, read, wrap
from tests.custom.functions import EXAMPLES, calls_itself, opaque, pushes_forward
from tests.oracles import assert_same, normal

X, Y = normal(3) / 2, normal(3, seed=1) / 2
XS = normal(2, 3) / 2


def total(f):
    return lambda *args: np.sum(f(*args) ** 2)


def scanned(f):
    return lambda x, y: lax.scan(lambda c, row: (f(c, y) * row, None), x, XS)[0]


def branched(f):
    return lambda x, y: lax.cond(x[0] > 0, f, lambda a, b: f(b, a), x, y)


def looped(f):
    step = lambda s: (s[0] + 1, f(s[1], s[2]) / 4, s[2])
    return lambda x, y: lax.while_loop(lambda s: s[0] < 2, step, (0, x, y), max_steps=3)[1]


STACKS = {
    "plain": lambda f: f(X, Y),
    "grad": lambda f: grad(total(f), (0, 1))(X, Y),
    "grad of second": lambda f: grad(total(f), 1)(X, Y),
    "jvp": lambda f: fnad.jvp(f, (X, Y), (Y, X)),
    "linearize": lambda f: fnad.linearize(f, X, Y)[1](Y, X),
    "jacrev": lambda f: fnad.jacrev(f)(X, Y),
    "hessian": lambda f: fnad.hessian(total(f), (0, 1))(X, Y),
    "jacfwd jacfwd": lambda f: fnad.jacfwd(fnad.jacfwd(f))(X, Y),
    "jacrev jacfwd": lambda f: fnad.jacrev(fnad.jacfwd(f))(X, Y),
    "third": lambda f: grad(total(grad(total(grad(total(f))))))(X, Y),
    "vmap": lambda f: vmap(f, (0, None))(XS, Y),
    "vmap grad": lambda f: vmap(grad(total(f), (0, 1)), (0, None))(XS, Y),
    "grad vmap": lambda f: grad(total(vmap(f, (0, None))), (0, 1))(XS, Y),
    "jvp vmap": lambda f: fnad.jvp(vmap(f, (None, 0)), (X, XS), (Y, XS)),
    "hessian vmap": lambda f: fnad.hessian(total(vmap(f, (0, None))), 1)(XS, Y),
    "jit": lambda f: jit(f)(X, Y),
    "jit grad": lambda f: jit(grad(total(f), (0, 1)))(X, Y),
    "grad jit": lambda f: grad(total(jit(f)), (0, 1))(X, Y),
    "jit hessian": lambda f: jit(fnad.hessian(total(f)))(X, Y),
    "grad jit grad": lambda f: grad(total(jit(grad(total(f)))), 1)(X, Y),
    "grad scan": lambda f: grad(total(scanned(f)), (0, 1))(X, Y),
    "hessian scan": lambda f: fnad.hessian(total(scanned(f)), 1)(X, Y),
    "grad vmap cond": lambda f: grad(total(vmap(branched(f), (0, None))), 1)(XS, Y),
    "jit grad while": lambda f: jit(grad(total(looped(f))))(X, Y),
    "grad checkpoint": lambda f: grad(total(fnad.checkpoint(f)))(X, Y),
}


@pytest.mark.parametrize("stack", STACKS)
@pytest.mark.parametrize("name", EXAMPLES)
def test_it_matches_plain_numpy(name, stack):
    custom, plain = EXAMPLES[name]
    assert_same(STACKS[stack](custom), STACKS[stack](plain))


def frozen(function, *args):
    program, _ = stage(lambda *xs: [read(function(*map(wrap, xs)))], list(map(type_of, args)))
    program = Program(program.inputs, list(map(freeze, program.nodes)), program.outputs)
    assert_plain(program)
    program = thawed(program)
    verify(program)
    return lambda *xs: apply(program, *xs)[0]


def thawed(program):
    params = lambda node: thaw(node.primitive, node.with_subprograms(thawed))
    nodes = [Node(n.primitive, n.inputs, params(n), n.outputs) for n in program.nodes]
    return Program(program.inputs, nodes, program.outputs)


def assert_plain(data):
    if isinstance(data, Program):
        data = tuple(value for node in data.nodes for value in node.params.values())
    if type(data) is tuple:
        for item in data:
            assert_plain(item)
    else:
        assert data is None or isinstance(data, int | float | str | range | np.dtype)


@pytest.mark.parametrize("name", EXAMPLES)
def test_frozen_parameters_keep_the_rule(name):
    custom, plain = EXAMPLES[name]
    function = frozen(scanned(custom), X, Y)
    for stack in ("grad", "jvp", "grad vmap", "hessian"):
        assert_same(STACKS[stack](function), STACKS[stack](scanned(plain)))


@pytest.mark.parametrize("custom", [calls_itself, pushes_forward])
def test_a_frozen_recursive_rule_stops_with_an_error(custom):
    function = frozen(custom, np.float64(0.5), np.float64(2))
    for _ in range(MOST_NESTED_RULES):
        function = grad(function)
    assert_same(function(0.5, 2.0), 2 * np.exp(0.5))
    with pytest.raises(UnsupportedError, match="saved only for derivatives up to order 4"):
        grad(function)(0.5, 2.0)


def test_a_frozen_opaque_call_keeps_its_known_arguments():
    function = frozen(lambda x: opaque(x, Y), X)
    assert_same(grad(lambda x: function(x).sum())(X), Y * np.exp(X * Y))


def test_freezing_an_opaque_function_needs_a_name_and_plain_settings():
    body = lambda ctx, x, *, solver=None: x
    with pytest.raises(UnsupportedError, match="no name"):
        frozen(fnad.custom_function(body, opaque=True, out_like=X), X)
    named = fnad.custom_function(body, name="tests.with_solver", opaque=True, out_like=X)
    with pytest.raises(UnsupportedError, match=r"tests.with_solver.*builtin_function"):
        frozen(lambda x: named(x, solver=abs), X)


def test_a_frozen_opaque_call_names_a_missing_function():
    (node,) = map(freeze, stage(lambda x: [read(opaque(wrap(x), Y))], [type_of(X)])[0].nodes)
    with pytest.raises(UnsupportedError, match="'absent', which is not registered"):
        node.primitive(X, **node.params | {"name": "absent"})
