"""Loops whose steps are independent become array operations, and no others do."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fnad
import fnad.numpy as fnp
from fnad import lax
from fnad.core.program import all_nodes
from tests.control import python_lax
from tests.oracles import assert_same

A = np.sin(np.arange(400.0)).reshape(20, 20)


def loop_of(statement, lax, bounds="1, 9"):
    source = f"def step(i, a):\n        {statement}\n        return a"
    source = f"def f(a, x):\n    {source}\n    return lax.fori_loop({bounds}, step, a)"
    exec(source, namespace := {"np": fnp, "lax": lax})
    return namespace["f"]


def count_loops(function, *args):
    return sum(n.primitive.name == "loop" for n in all_nodes(fnad.trace(function, *args)._program))


def assert_as_in_python(statement, bounds="1, 9"):
    ours, plain = (loop_of(statement, each, bounds) for each in (lax, python_lax))
    gradient = lambda f: fnad.grad(lambda *args: (f(*args) ** 2 * A).sum(), (0, 1))
    assert_same(fnad.jit(ours)(A, A.T + 1), plain(A, A.T + 1))
    assert_same(fnad.jit(gradient(ours))(A, A.T + 1), gradient(plain)(A, A.T + 1), 1e-9)
    return ours


@pytest.mark.parametrize(
    ("statement", "loops"),
    [
        ("a[i, 0] = x[i - 1, 3] + x[2, i + 1] * i", 0),
        ("a[i] += np.sin(a[i]) * x[i, i]", 0),
        ("a[3, 2 * i] = a[3, 2 * i + 1] * a[2, i]; a[4, 19 - i] = a[3, 2 * i]", 0),
        ("a[1:5, i + 1] = x[:4] @ x[i] + a[0, 0]", 0),
        ("a[i, 5] = x[i : i + 3, 0].sum() + a[12, 5]", 0),
        ("a[:] = a[:]; a[i, 1] = 2", 0),
        ("a = lax.fori_loop(1, 9, lambda j, a: (a.__setitem__((i, j), x[j, i - 1]), a)[1], a)", 0),
        ("a = lax.fori_loop(0, i, lambda j, a: (a.__setitem__((i, j), x[j, i] * j), a)[1], a)", 1),
        ("a[i, 0] = a[i - 1, 0] * 2", 1),
        ("a[i, 0] = a[4, 0] + 1", 1),
        ("a[i, 0] = a[:, 0].sum()", 1),
        ("a[0, 0] += x[i, i]", 1),
        ("a[i // 2, 0] += x[i, i]", 1),
        ("a[i : i + 2, 0] += x[i, i]", 1),
        ("a[i, 0] = x[i, 0]; a[i + 1, 0] = x[i, 1]", 1),
        ("a[i, 1] = a[1, i + 1] + a[i - 1, 1]", 1),
    ],
)
def test_what_becomes_array_operations(statement, loops):
    assert count_loops(assert_as_in_python(statement), A, A) == loops


positions = st.sampled_from(
    ["i", "i + 1", "i - 1", "2 * i", "2 * i + 1", "9 - i", "3", "12", "1:4"]
)
elements = st.builds("a[{}, {}]".format, positions, positions)


@given(
    st.lists(
        st.builds("{} = np.sum({}) * x[i, 1] + 1".format, elements, elements),
        min_size=1,
        max_size=2,
    )
)
def test_generated_steps_give_what_python_does(statements):
    assert_as_in_python("; ".join(statements))


def test_a_loop_of_no_steps_raises_nothing():
    def f(a, n, k):
        return lax.fori_loop(
            0, fnp.clip(n, 0, 5), lambda i, a: fnad.at(a)[i].set(fnp.asarray(A)[k, 0]), a
        )

    assert_same(fnad.jit(f)(A[0], 0, 99), A[0])
    with pytest.raises(IndexError, match="index 99"):
        fnad.jit(f)(A[0], 1, 99)


def test_an_index_past_the_end_still_raises():
    with pytest.raises(IndexError, match="index 20 is out of bounds for axis 0 with size 20"):
        fnad.jit(loop_of("a[i, 0] = x[i + 1, 0]", lax, "0, 20"))(A, A)
