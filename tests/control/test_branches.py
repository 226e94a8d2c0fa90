"""What is particular to cond and switch."""

import math

import numpy as onp
import pytest

import fnad
import fnad.numpy as np
from fnad import errors, lax
from tests.oracles import assert_same, normal

both_ways = pytest.mark.parametrize("run", [lambda f: f, fnad.jit], ids=["eager", "jit"])


@both_ways
def test_a_python_number_adopts_the_other_branchs_dtype(run):
    f = run(lambda x: lax.cond(x > 0, lambda: x, lambda: 0))
    assert_same([f(onp.float32(2)), f(onp.float32(-2))], list(onp.float32([2, 0])))
    assert_same(run(lambda x: lax.cond(x > 0, lambda: 1, lambda: 0.5))(1.0), 1.0)


@both_ways
def test_predicates_and_indices(run):
    truth = run(lambda p: lax.cond(p, lambda: 1, lambda: 0))
    assert [truth(p) for p in (0.5, 0.0, -3, onp.True_)] == [1, 0, 1, 1]
    pick = run(lambda i: lax.switch(i, [lambda: 10, lambda: 11, lambda: 12]))
    assert [pick(i) for i in (-1, 1, 7, onp.uint64(2**63), onp.int8(2))] == [10, 11, 12, 12, 12]


@both_ways
def test_operands_are_any_pytrees(run):
    def f(x):
        return lax.cond(x > 0, lambda d: d["f"](d["x"]), lambda d: 0, operand={"x": x, "f": np.exp})

    assert_same(run(f)(1.0), onp.e)


@both_ways
def test_a_branch_cannot_write_outside_itself(run):
    def f(x):
        y = x * 2
        return lax.cond(x[0] > 0, lambda: y.__setitem__(0, 1), lambda: None)

    with pytest.raises(errors.MutationError, match="made outside cond"):
        fnad.vjp(run(f), onp.ones(2))


def test_with_a_known_predicate_the_other_branch_does_not_raise():
    x, i = onp.arange(3.0), 5
    assert lax.cond(i < 3, lambda: x[i], lambda: -1.0) == -1
    assert lax.cond(i < 3, lambda: math.log(3 - i), lambda: -1.0) == -1
    assert lax.cond(i < 3, lambda i: x[i], lambda i: float(i), i) == 5


@both_ways
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("read", [lambda x, i: x[i], lambda x, i: x[i] + x @ (0 * x)])
def test_inactive_lanes_do_not_raise_and_active_ones_do(run, read):
    f = lambda x, i, limit: lax.cond(i < limit, read, lambda x, i: -1.0, x, i)
    f = run(fnad.vmap(f, (None, 0, None)))
    assert_same(f(onp.arange(3.0), onp.array([7, 2]), 3), onp.array([-1.0, 2.0]))
    assert_same(f(onp.arange(3.0), onp.array([7, 8]), 3), onp.array([-1.0, -1.0]))
    with pytest.raises(IndexError):
        f(onp.arange(3.0), onp.array([7, 2]), 9)


@both_ways
def test_inactive_lanes_do_not_hang(run):
    count_down = lambda n: lax.while_loop(lambda k: k != 0, lambda k: k - 1, n)
    f = run(fnad.vmap(fnad.vmap(lambda n: lax.cond(n >= 0, count_down, lambda n: n, n))))
    assert_same(f(onp.array([[-1, 3], [-2, -3]])), onp.array([[-1, 0], [-2, -3]]))


@both_ways
@pytest.mark.filterwarnings("ignore:invalid value")
def test_a_nan_that_only_the_other_branch_reads_does_not_spread(run):
    def f(x, w):
        root = np.sqrt(x)
        return lax.cond(x[0] > 0, lambda: (root * w).sum(), lambda: x @ w)

    xs, w = onp.array([[4.0, 1.0], [-1.0, -2.0]]), onp.array([2.0, 3.0])
    want = onp.array([[0.5, 1.5], [2.0, 3.0]]), onp.array([1.0, -1.0])
    assert_same(run(fnad.grad(f))(xs[1], w), w)
    assert_same(run(fnad.vmap(fnad.grad(f), (0, None)))(xs, w), want[0])
    total = lambda xs, w: fnad.vmap(f, (0, None))(xs, w).sum()
    assert_same(run(fnad.grad(total, (0, 1)))(xs, w), want)


@both_ways
@pytest.mark.parametrize(
    ("other", "error", "message"),
    [
        (lambda x: (x, x), errors.ArgumentError, r"\(\*, \*\).* in false_fun"),
        (lambda x: x[:1], errors.ShapeError, r"float64\[1\] in false_fun and float64\[2\] in true"),
        (lambda x: x > 0, errors.DtypeError, r"bool\[2\] in false_fun"),
    ],
)
def test_branches_must_agree(run, other, error, message):
    with pytest.raises(error, match=message):
        run(lambda x: lax.cond(x[0] > 0, np.sin, other, x))(onp.ones(2))


def test_bad_arguments():
    with pytest.raises(errors.ArgumentError, match=r"boolean scalar, but got bool\[3\]"):
        lax.cond(normal(3) > 0, int, int)
    with pytest.raises(errors.ArgumentError, match=r"integer scalar, but got float64"):
        lax.switch(1.0, [int])
    with pytest.raises(errors.ArgumentError, match="at least one"):
        lax.switch(0, [])
    with pytest.raises(errors.ArgumentError, match="needs a function"):
        lax.cond(True, 1.0, 2.0)
    with pytest.raises(errors.ArgumentError, match="not both"):
        lax.cond(True, abs, abs, 1, operand=1)
