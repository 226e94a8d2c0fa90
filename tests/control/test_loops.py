"""What is particular to scan, while_loop, fori_loop and map."""

import numpy as onp
import pytest

import fnad
import fnad.numpy as np
from fnad import errors, lax
from fnad.backends import execution
from fnad.core.program import all_nodes, verify
from fnad.transforms.jit.user_functions import stage_function
from tests.oracles import assert_same, normal, without_source

both_ways = pytest.mark.parametrize("run", [lambda f: f, fnad.jit], ids=["eager", "jit"])


def program_of(function, *args):
    program = stage_function(function, (args, {}), "test").program
    verify(program)
    return program


@both_ways
@pytest.mark.parametrize("init", [0, 0.0])
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64"])
def test_a_python_number_adopts_the_dtype_of_the_body(run, init, dtype):
    xs = normal(5, dtype=dtype)
    got = run(lambda xs: lax.scan(lambda c, x: (c + x, c), init, xs))(xs)
    assert_same(got, (xs.sum(), onp.cumsum(xs) - xs))


@both_ways
def test_python_numbers_stay_weak(run):
    def f(x):
        count = lax.fori_loop(0, 3, lambda i, c: c + i / 2, 0)
        reset = lax.fori_loop(0, 2, lambda i, c: 1, x)
        return lax.fori_loop(0, 4, lambda i, c: c * i + 1, x), reset, (count + x).astype(x.dtype)

    assert_same(run(f)(onp.float32(2)), list(onp.float32([16, 1, 3.5])))


@both_ways
def test_the_carry_is_the_bodys_own_copy(run):
    def fill(i, state):
        state["x"][i] = state["x"][i - 1] * 2
        return state

    x = onp.ones(5)
    assert_same(run(lambda x: lax.fori_loop(1, 5, fill, {"x": x}))(x), 2.0 ** onp.arange(5))
    assert_same(x, onp.ones(5))


@both_ways
def test_other_writes_raise(run):
    def into_row(_, row):
        row[0] = 1
        return None, None

    def into_outer(x):
        out = np.asarray(x) * 2
        return lax.scan(lambda _, row: (out.__setitem__(0, row), None), None, x)

    with pytest.raises(errors.MutationError, match="argument"):
        run(lambda x: lax.scan(into_row, None, x))(normal(2, 2))
    with pytest.raises(errors.MutationError, match="made outside scan"):
        fnad.vjp(run(into_outer), normal(2, 2))


@both_ways
def test_results_do_not_alias_arguments(run):
    x = normal(3)
    a, b = run(lambda x: lax.fori_loop(0, 2, lambda i, c: c, (x, x)))(x)
    assert not (onp.shares_memory(a, x) or onp.shares_memory(b, x) or onp.shares_memory(a, b))


@both_ways
def test_loops_with_no_steps(run):
    def f(start):
        last, ys = lax.scan(lambda c, row: (c * row.sum(), c * row), start, onp.zeros((0, 3)))
        last = lax.fori_loop(5, 2, lambda i, c: c * 3, last)
        return lax.while_loop(lambda c: c < 0, np.sin, last, max_steps=0) ** 2, ys

    assert_same(run(fnad.grad(f, has_aux=True))(4.0), (8.0, onp.zeros((0, 3))))
    assert fnad.vmap(lambda c: lax.while_loop(lambda c: c < 1, np.exp, c))(onp.ones(0)).size == 0


@both_ways
def test_traced_bounds(run):
    total = lambda lower, upper: lax.fori_loop(lower, upper, lambda i, c: c + i, 0)
    got = run(fnad.vmap(total))(onp.int32([0, 2, 5]), onp.int32([4, 3, 1]))
    assert_same(got, onp.int32([6, 2, 0]))


@both_ways
@pytest.mark.parametrize("batch_size", [None, 0, 2])
def test_map(run, batch_size):
    xs = {"a": normal(5, 2), "b": normal(5)}
    got = run(lambda xs: lax.map(lambda x: x["a"] * x["b"], xs, batch_size=batch_size))(xs)
    assert_same(got, xs["a"] * xs["b"][:, None])


def test_long_loops_outside_jit_are_compiled_once(monkeypatch):
    compiled, compile_program = [], execution.compile_program
    spy = lambda *args: compiled.append(args) or compile_program(*args)
    monkeypatch.setattr(execution, "compile_program", spy)
    for rate in (0.25, 0.75):
        last = lax.scan(lambda c, x, r=rate: (c * r + x, None), 0, onp.ones(10_007))[0]
        count = lax.while_loop(lambda c: c < 10_007, lambda c, r=rate: c + r, 0) / rate
        assert_same((last, count), (1 / (1 - rate), onp.ceil(10_007 / rate)))
    assert len(compiled) == 2


def test_a_python_counter_is_compared_as_an_integer():
    program = program_of(lambda n: lax.while_loop(lambda i: i < 9, lambda i: i + 1, n), 0)
    assert {v.type.dtype.kind for node in all_nodes(program) for v in node.outputs} == {"i", "b"}


def test_known_values_stay_known_under_jit():
    f = fnad.jit(lambda x: x.reshape(lax.fori_loop(0, 2, lambda i, n: n + 1, 0), -1))
    assert f(onp.ones(6)).shape == (2, 3)


def test_outside_jit_a_body_may_read_its_values():
    plain, table = onp.arange(4.0), {0: 2.0, 1: 3.0, 2: 4.0}
    assert lax.fori_loop(0, 3, lambda i, c: c + plain[i] * table[i], 0) == 11

    def step(c, x):
        return (c * x, c) if x > 0 else (c, 0)

    xs = onp.array([2.0, -1.0, 3.0])
    assert_same(lax.scan(step, 1, xs, reverse=True), (6.0, onp.array([3.0, 0.0, 1.0])))
    assert_same(fnad.grad(lambda xs: lax.scan(step, 1, xs)[0])(xs), onp.array([3.0, 0.0, 2.0]))
    grow = lambda x: x * 3 if x < 2 else x + 1
    assert fnad.grad(lambda x: lax.while_loop(lambda x: x < 5, grow, x))(0.5) == 9
    with pytest.raises(errors.StepLimitError):
        lax.while_loop(lambda x: x < 5, grow, 0.5, max_steps=2)
    assert_same(fnad.jit(lambda xs: lax.scan(step, 1, xs))(xs), lax.scan(step, 1, xs))
    with pytest.raises(errors.TracedValueError, match="cannot be rewritten"):
        fnad.jit(lambda xs: lax.scan(without_source(step), 1, xs))(xs)


def halved(x, max_steps=None):
    return lax.while_loop(lambda x: x > 1, lambda x: x / 2, x, max_steps=max_steps)


def test_reverse_mode_needs_no_bound_outside_jit():
    xs = onp.array([0.5, 3.0, 1.5 * 2.0**100])
    want = onp.array([1, 0.25, 0.5**101])
    for got in (
        onp.array([fnad.grad(halved)(x) for x in xs]),
        fnad.vmap(fnad.grad(halved))(xs),
        fnad.grad(lambda xs: fnad.vmap(halved)(xs).sum())(xs),
        fnad.grad(lambda xs: lax.map(halved, xs).sum())(xs),
        fnad.grad(lambda xs: sum(map(fnad.checkpoint(halved), xs)))(xs),
    ):
        onp.testing.assert_array_equal(got, want)
    nested = lambda x: lax.while_loop(lambda c: c[0] < 2, lambda c: (c[0] + 1, halved(c[1]) * 4), x)
    assert fnad.grad(lambda x: nested((0, x))[1])(3.0) == 1


def test_reverse_mode_under_jit_needs_no_bound():
    assert fnad.jit(fnad.grad(halved))(3.0) == fnad.grad(fnad.jit(halved))(3.0) == 0.25
    with_aux = lambda x: (x * x, halved(x))
    assert fnad.jit(fnad.grad(with_aux, has_aux=True))(3.0) == (6, 0.75)
    assert fnad.grad(fnad.jit(with_aux), has_aux=True)(3.0) == (6, 0.75)
    assert fnad.jit(fnad.jacfwd(halved))(3.0) == 0.25


@both_ways
@pytest.mark.parametrize("transform", [lambda f: f, fnad.grad, fnad.jacfwd])
def test_running_past_max_steps_raises(run, transform):
    f = run(fnad.vmap(transform(lambda x: halved(x, max_steps=3))))
    assert f(onp.array([8.0, 1.0]))[1] == 1
    with pytest.raises(errors.StepLimitError, match="max_steps=3"):
        f(onp.array([8.5, 1.0]))


@both_ways
def test_finished_lanes_neither_raise_nor_hang(run):
    def total(stop, table):
        add = lambda c: (c[0] + 1, c[1] + table[c[0]])
        return lax.while_loop(lambda c: c[0] < 4, add, (stop, 0.0))[1]

    got = run(fnad.vmap(total, (0, None)))(onp.array([0, 3, 9]), onp.arange(4.0))
    assert_same(got, onp.array([6.0, 3.0, 0.0]))

    def outer(n):
        count_down = lambda n: lax.while_loop(lambda k: k != 1, lambda k: k - 1, n)
        return lax.while_loop(lambda c: c[0] > 0, lambda c: (c[0] - count_down(c[0]), c[1] + 1), n)

    assert_same(run(fnad.vmap(lambda n: outer((n, 0))[1]))(onp.arange(4)), onp.arange(4))


@both_ways
@pytest.mark.filterwarnings("ignore:invalid value")
def test_nans_that_are_not_used_do_not_spread(run):
    xs = onp.array([4.0, -1.0, 1.0])
    unused_y = lambda xs: lax.scan(lambda c, x: (c + x, np.sqrt(x)), 0.0, xs)[0]
    masked_y = lambda xs: np.where(xs > 0, lax.map(np.sqrt, xs), 0).sum()
    masked_x = lambda xs: lax.map(lambda r: np.where(r > 0, r, 0), np.sqrt(xs)).sum()
    overwritten = lambda xs: lax.scan(lambda c, x: (np.sqrt(x), None), 0.0, xs)[0]

    def masked_constant(xs):
        roots = np.sqrt(xs)
        return lax.fori_loop(0, 2, lambda i, c: c + np.where(xs > 0, roots, 0).sum() / 2, 0.0)

    assert_same(run(fnad.grad(unused_y))(xs), onp.ones(3))
    assert_same(run(fnad.grad(overwritten))(xs), onp.array([0, 0, 0.5]))
    for f in (masked_y, masked_x, masked_constant):
        assert_same(run(fnad.grad(f))(xs), onp.array([0.25, 0, 0.5]))


def test_a_captured_array_may_be_written_to_afterwards():
    def f(x):
        table = np.zeros((4, 2))
        table[0] = x
        row = table[0]
        table[1] = x
        total = lax.fori_loop(0, 3, lambda i, c: c * row[0] * table[0, 1], x[0] * 0 + 1)
        table[0] = 0
        return total + row[0]

    assert_same(fnad.grad(f)(onp.array([1.0, 2.0])), onp.array([24.0, 12.0]))


def element_by_element(x, weights):
    def inner(i, j, x):
        k = 10 * i + j
        factor = lax.cond(x[k] > 0, lambda: weights[k] ** 2, lambda: x[k] * weights[k])
        x[k + 1] = np.sin(x[k]) * factor
        return x

    outer = lambda i, x: lax.fori_loop(0, 10, lambda j, x: inner(i, j, x), x)
    return lax.fori_loop(0, 99, outer, x).sum()


def test_the_gradient_of_an_elementwise_loop_does_constant_work_in_each_step():
    program = program_of(fnad.grad(element_by_element, (0, 1)), normal(1000), normal(1000))
    assert max(var.type.size for node in all_nodes(program) for var in node.outputs) == 1000
    in_loops = [n for node in program.nodes for p in node.subprograms() for n in all_nodes(p)]
    on_whole = {n.primitive.name for n in in_loops if any(v.type.size == 1000 for v in n.outputs)}
    assert on_whole <= {"dynamic_update", "loop", "cond"}


def test_a_scan_saves_neither_its_inputs_nor_what_is_invariant():
    def f(w, xs):
        return lax.scan(lambda h, x: (np.tanh(np.exp(w) @ x + 2 * h), None), np.zeros(3), xs)[0][0]

    program = program_of(fnad.grad(f), normal(3, 5), normal(7, 5))
    forward = next(node for node in program.nodes if node.primitive.name == "loop")
    assert {var.type.shape for var in forward.outputs[1:]} == {(3,), (7, 3)}


def test_a_scan_reads_no_saved_part_of_a_carry_that_it_saves_whole():
    def f(u, k):
        return lax.fori_loop(0, 7, lambda _, u: k * (np.roll(u, 1) - u), u).sum()

    program = program_of(fnad.grad(f, (0, 1)), normal(20), normal(20))
    backward = [node for node in program.nodes if node.primitive.name == "loop"][-1]
    assert {var.type.shape for var in backward.inputs[1:]} == {(20,), (7, 20)}


def step(c, x):
    return c, None


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: lax.scan(step, 0), errors.ArgumentError, "or a length"),
        (lambda: lax.scan(step, 0, length=-1), errors.ArgumentError, "not be negative"),
        (lambda: lax.scan(step, 0, onp.ones(2), 3), errors.ShapeError, r"length=3.*\[2\]"),
        (lambda: lax.scan(step, 0, (normal(2), normal(3))), errors.ShapeError, r"\[2, 3\]"),
        (lambda: lax.scan(step, 0, [1.0]), errors.ShapeError, r"xs\[0\] is float64\[\]"),
        (lambda: lax.scan(step, "a", length=1), errors.ArgumentError, "got a str"),
        (lambda: lax.scan(lambda c, x: c, 0, length=1), errors.ArgumentError, "a pair"),
        (lambda: lax.scan(lambda c, x: ([c], x), 0, length=1), errors.ArgumentError, r"\[\*\]"),
        (
            lambda: lax.scan(lambda c, x: ({"a": c["a"][1:]}, x), {"a": normal(3)}, length=1),
            errors.ShapeError,
            r"carry\['a'\] goes in as float64\[3\] and comes out as float64\[2\]",
        ),
        (
            lambda: lax.fori_loop(0, 2, lambda i, c: c / 2, onp.int32(4)),
            errors.DtypeError,
            r"goes in as int32\[\] and comes out as float64\[\]",
        ),
        (lambda: lax.fori_loop(0, 2.5, step, 0), errors.ArgumentError, "an integer scalar"),
        (lambda: lax.while_loop(np.isnan, abs, normal(2)), errors.ArgumentError, r"bool\[2\]"),
        (lambda: lax.while_loop(True, abs, 0), errors.ArgumentError, "needs a function"),
        (
            lambda: fnad.jit(lambda n: lax.scan(step, 0, length=n))(onp.int64(2)),
            errors.TracedValueError,
            "length of scan",
        ),
    ],
)
def test_errors_give_received_and_expected(call, error, message):
    with pytest.raises(error, match=message):
        call()
