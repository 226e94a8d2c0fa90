"""A step costs what it touches: work and memory do not grow with what it leaves alone."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fnad
import fnad.numpy as fnp
from fnad import lax
from fnad.backends.compiler.plan_ir import Repeat
from fnad.backends.compiler.simplify import simplify
from fnad.backends.llvm.executable import cpu_plan
from tests.control import python_lax
from tests.oracles import assert_same

# From a matrix with at least 48 rows and columns to a view that is nearly as large.
VIEWS = [".T", "[1:]", "[:, 2:]", "[::-1]", "[:, ::-1]", "[::2]", "[None][0]", "[...]", "[{k}:]"]
# These need the layout of the base, so they come first.
RESHAPES = ["", "", ".reshape(-1).reshape(len(a), -1)", ".reshape(2 * len(a), -1)", ".T.T"]
PARTS = [
    *["[{k}, {m}]", "[{k}][{m}]", "[:, {m}][{k}]", "[{k}, 1]", "[2][1]", "[{k}, {m} : {m} + 2]"],
    *["[{k} + np.arange(2), {m}]", "[{k}][{m} + np.arange(3)]", "[{k}, : {m}]", "[-1 - {k}, {m}]"],
]


@st.composite
def parts(draw, indices):
    chain = draw(st.sampled_from(RESHAPES)) + "".join(
        draw(st.lists(st.sampled_from(VIEWS), max_size=2))
    )
    pick = lambda: draw(st.sampled_from(indices))
    return "a" + chain.format(k=pick()) + draw(st.sampled_from(PARTS)).format(k=pick(), m=pick())


@st.composite
def blocks(draw, indices, depth):
    """Lines that change the matrix `a` and the number `s`."""
    lines = []
    for _ in range(draw(st.integers(1, 2))):
        kinds = ["write", "read", "add"] + ["for", "for", "triangle", "if", "while"] * (depth < 2)
        kind, k = draw(st.sampled_from(kinds)), f"k{len(indices)}"
        read = lambda: f"np.sum(np.sin({draw(parts(indices))}))"
        if kind in ("write", "add"):
            lines.append(f"{draw(parts(indices))} {'+' * (kind == 'add')}= 0.5 * s * {read()}")
        elif kind == "read":
            lines.append(
                f"s = 0.5 * s + {read()} * {draw(parts(indices))}.sum() * w[{indices[-1]}, 0]"
            )
        else:
            inner = draw(blocks(indices if kind == "if" else [*indices, k], depth + 1))
            head = {"if": "state", "while": "state"}.get(kind, f"{k}, state")
            unpack = f"{k}, a, s = state" if kind == "while" else "a, s = state[0].copy(), state[1]"
            result = f"return {k} + 1, a, s" if kind == "while" else "return a, s"
            test = "lambda c: c[0] < 2 + (c[2] > 0.3)"
            lines += [f"def body({head}):", *(f"    {line}" for line in [unpack, *inner, result])]
            lines.append(
                {
                    "for": "a, s = lax.fori_loop(0, 3, body, (a, s))",
                    "triangle": f"a, s = lax.fori_loop(0, {indices[-1]}, body, (a, s))",
                    "if": "a, s = lax.cond(s > 0.3, body, lambda state: state, (a, s))",
                    "while": f"_, a, s = lax.while_loop({test}, body, (0, a, s))",
                }[kind]
            )
    return lines


def nest(lines, lax):
    body = "".join(f"        {line}\n" for line in ["a, s = state", *lines, "return a, s"])
    source = f"def f(a, w, s):\n    def step(k0, state):\n{body}"
    source += "    a, s = lax.fori_loop(0, 6, step, (a * 1, s))\n    return np.sum(a * a) + s"
    exec(source, namespace := {"np": fnp, "lax": lax})
    return namespace["f"]


def gradient(f):
    return fnad.grad(f, (0, 1, 2))


TRANSFORMS = {
    "value": lambda f: f,
    "gradient": gradient,
    "tangent": lambda f: lambda *xs: fnad.jvp(f, xs, xs),
    "second order": lambda f: fnad.grad(lambda *xs: (gradient(f)(*xs)[0] ** 2).sum(), (0, 1, 2)),
    "batch of gradients": lambda f: (
        lambda a, w, s: fnad.vmap(gradient(f), (0, None, 0))(
            fnp.stack([a, -a]), w, fnp.stack([s, -s])
        )
    ),
}


def arguments(n):
    return (
        np.sin(np.arange(n * n)).reshape(n, n),
        np.cos(np.arange(n * n)).reshape(n, n),
        np.float64(0.4),
    )


def plan_of(function, *args):
    return cpu_plan(simplify(fnad.trace(function, *args)._program))


def work_in_steps(steps, batch=None):
    """That of the loops. A loop over the examples of a batch may copy each once."""
    loops = [step for step in steps if isinstance(step, Repeat)]
    return sum(work_in_steps(loop.body) if loop.length == batch else loop.work for loop in loops)


@settings(max_examples=settings().max_examples // 2)
@given(blocks(["k0"], 0), st.sampled_from(list(TRANSFORMS)))
def test_generated_nests_cost_what_their_steps_touch(lines, name):
    function = TRANSFORMS[name](nest(lines, lax))
    small, large = (plan_of(function, *arguments(n)) for n in (400, 1200))
    batch = 2 if name.startswith("batch") else -1
    assert work_in_steps(large.steps, batch) <= 1.05 * work_in_steps(small.steps, batch)
    assert large.arena_bytes <= 16 * arguments(1200)[0].nbytes
    if not name.startswith("batch"):  # Python's own branches cannot be batched.
        want = TRANSFORMS[name](nest(lines, python_lax))(*arguments(48))
        assert_same(fnad.jit(function)(*arguments(48)), want, 1e-7)


def peak_bytes(function, *args):
    """Of a compiled call, whose scratch memory is not left over from an earlier one."""
    compiled = fnad.jit(function)
    planned = plan_of(function, *args).arena_bytes
    compiled(*args)
    tracemalloc.start()
    try:
        compiled(*args)
        return planned + tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def written(a, index, value):
    a[index] = value
    return a


def lagged(lax, a):
    def step(i, a):
        s = lax.fori_loop(1, 4, lambda j, s: s + a[i - j] * a[i], 0.0)
        return written(a, i, fnp.sin(s))

    return lax.fori_loop(3, len(a), step, a).sum()


def reading_all(lax, a):
    return lax.fori_loop(0, len(a), lambda i, a: written(a, i, fnp.sin(a @ a)), a).sum()


def with_a_costly_function_of_all(lax, a):
    return lax.fori_loop(0, len(a), lambda i, a: written(a, i, fnp.exp(-a * a).mean()), a).sum()


def reading_all_in_an_inner_loop(lax, a):
    def step(i, a):
        a[i] *= 0.9
        s = lax.fori_loop(0, len(a), lambda j, s: s + a[j] * a[-1 - j], 0.0)
        return written(a, -1 - i, fnp.cos(s))

    return lax.fori_loop(0, len(a), step, a).sum()


def writing_in_an_inner_loop(lax, a):
    point = lambda i, j, a: written(a, 2 * i + j, fnp.tanh(a @ a[::-1] / len(a)))
    step = lambda i, a: lax.fori_loop(0, 2, lambda j, a: point(i, j, a), a)
    return lax.fori_loop(0, len(a) // 2, step, a).sum()


def writing_in_a_branch(lax, a):
    def step(i, a):
        return lax.cond(a[i] > 0, lambda: written(a.copy(), i, fnp.sin(a @ a)), lambda: a)

    return lax.fori_loop(0, len(a), step, a).sum()


def seldom_replacing_all(lax, a):
    def step(i, a):
        a[i] = a[i] * a[i - 1]
        return lax.cond(i % (len(a) // 2) == 1, lambda: fnp.tanh(a * 1.1), lambda: a)

    return lax.fori_loop(0, len(a), step, a).sum()


def solving(lax, a):
    step = lambda i, x: written(x, i, fnp.sin(a[i] - a[:i] @ x[:i]))
    return lax.fori_loop(0, len(a), step, fnp.zeros(len(a))).sum()


def with_two_arrays(lax, a):
    def step(state):
        i, x, y = state
        x[i] = fnp.sin(x @ y)
        return i + 1, x, written(y, -1 - i, fnp.cos(x @ y) + x[i])

    return lax.while_loop(lambda c: c[0] < len(a), step, (0, a, 2 * a))[2].sum()


@pytest.mark.parametrize(
    "program",
    [
        lagged,
        reading_all,
        with_a_costly_function_of_all,
        pytest.param(reading_all_in_an_inner_loop, marks=pytest.mark.slow),
        writing_in_an_inner_loop,
        writing_in_a_branch,
        seldom_replacing_all,
        solving,
        with_two_arrays,
    ],
)
def test_the_memory_of_a_gradient_follows_what_is_written(program):
    ours, plain = (lambda a, lax=each: program(lax, a) for each in (lax, python_lax))
    long = np.sin(np.arange(4000.0)) / 30
    assert peak_bytes(fnad.grad(ours), long) < 60 * long.nbytes
    for n in (6, 150):
        a = np.sin(np.arange(n) + 1.0) / n**0.5
        assert_same(fnad.jit(fnad.grad(ours))(a), fnad.grad(plain)(a), 1e-7)
    along = lambda f: fnad.grad(lambda a: fnad.grad(f)(a) @ np.cos(np.arange(len(a))))
    assert_same(fnad.jit(along(ours))(a), along(plain)(a), 1e-6)
    assert_same(fnad.vmap(fnad.grad(ours))(np.stack([a, -a]))[1], fnad.grad(plain)(-a), 1e-7)


def test_reads_of_arrays_that_no_loop_writes_are_not_saved_nor_are_indices():
    def product(a, b):
        element = lambda i, j: lax.fori_loop(0, 60, lambda k, s: s + a[i, k] * b[k, j], 0.0)
        row = lambda i, c: lax.fori_loop(0, 60, lambda j, c: written(c, (i, j), element(i, j)), c)
        return (lax.fori_loop(0, 60, row, fnp.zeros((60, 60))) ** 2).sum()

    a = arguments(60)[0]
    assert plan_of(fnad.grad(product, (0, 1)), a, a).arena_bytes < 4 * a.nbytes
