"""What the host does around the kernels: arguments, failures, control flow and waiting."""

import numpy as np
import pytest

import fnad
from fnad.errors import ShapeError
from tests.cuda.toolchain import Compiled, generated
from tests.devices.standin import cuda, cupy, installed, traffic
from tests.oracles import assert_same, normal, unrolled

pytestmark = pytest.mark.cuda


def waits(function, *args):
    """How often one call makes the host wait. The results must be right."""
    compiled, arrays = Compiled(function, *args), list(map(cupy.asarray, args))
    before = traffic.synchronisations
    results = compiled.on_device(*arrays)
    count = traffic.synchronisations - before
    assert_same([y.get() for y in results], function(*args))
    return count


def test_arguments_may_be_strided_or_on_the_host_and_results_are_new():
    function = lambda x, row, scale: (x * row + scale, x, x)
    x, row, scale = normal(20, 30), normal(20), np.float64(2)
    compiled, on_device = Compiled(function, x.T, row, scale), cupy.asarray(x)
    results = compiled.on_device(on_device.T, row, scale)
    assert_same([y.get() for y in results], function(x.T, row, scale))
    assert len({y.data.ptr for y in [on_device, *results]}) == 4
    with pytest.raises(ShapeError, match=r"takes \(float64\[30,20\].*got \(float64\[20,30\]"):
        compiled.on_device(on_device, row, scale)


def test_a_constant_is_sent_once_to_each_device():
    table = normal(100)
    compiled = Compiled(lambda x: x * table, table)
    for device, sent in [(0, table.nbytes), (0, 0), (1, table.nbytes), (1, 0)]:
        with cuda.Device(device):
            x = cupy.asarray(table)
            before = traffic.uploaded_bytes
            assert_same(compiled.on_device(x)[0].get(), table * table)
            assert traffic.uploaded_bytes - before == sent


def test_identical_kernels_are_compiled_once():
    def function(x, w):
        for _ in unrolled(5):
            x = np.tanh(x @ w)
        return x

    compiled = Compiled(function, normal(20, 20), normal(20, 20))
    assert len(compiled.launches) == 5
    assert compiled.source.count("__global__") == 1


def test_products_of_views():
    def function(a, b):
        spread = np.broadcast_to(b[0, 0], (30, 40))
        swapped = np.einsum("bij,bjk->kbi", a, b)
        return a[:, ::-1] @ b[::-1], a @ b[1], a[2, 3:].T @ a[0, 3:], a[1] @ spread, swapped

    a, b = normal(3, 20, 30), normal(3, 30, 40)
    assert_same(generated(function, a, b), function(a, b))


@pytest.mark.parametrize("bad", [10, -11, 2**40])
def test_a_bad_index_raises_and_the_next_call_works(bad):
    x, rows = normal(10), np.arange(300) % 10
    compiled = Compiled(lambda x, rows: (x[rows], fnad.at(x)[rows].add(1)), x, rows)
    with pytest.raises(IndexError, match=f"index {bad} is out of bounds"):
        compiled(x, np.where(np.arange(300) == 277, bad, rows))
    assert_same(compiled(x, rows), [x[rows], x + 30])


def test_a_failure_ends_a_loop_and_precedes_effects(capsys):
    def search(x):
        end = fnad.lax.while_loop(lambda i: x[i] > 0, lambda i: i + 1, 0)
        fnad.debug_print("{}", end)
        return end

    def show(x, i):
        fnad.debug_print("{}", x[i])
        return x

    with pytest.raises(IndexError, match="index 9 "):
        generated(search, np.ones(9))
    with pytest.raises(IndexError, match="index 9 "):
        generated(show, np.ones(9), np.array(9))
    assert not capsys.readouterr().out


def test_a_scan_waits_for_nothing_or_once_for_its_checks():
    def scanning(read):
        step = lambda carry, x: (np.tanh(np.roll(carry, 1) + read(carry, x)), carry.sum())
        return lambda carry, xs: fnad.lax.scan(step, carry, xs, reverse=True)

    assert waits(scanning(lambda carry, x: x), normal(400), normal(7, 400)) == 0
    assert waits(scanning(lambda carry, i: carry[i]), normal(400), np.arange(7)) == 1


@pytest.mark.parametrize("passes", [0, 3, 4])
def test_a_while_loop_waits_for_each_test(passes):
    def function(x, n):
        step = lambda state: (state[0] + 1, np.roll(state[1], 1) * 2)
        return fnad.lax.while_loop(lambda state: state[0] < n, step, (np.int64(0), x))

    assert waits(function, normal(400), np.array(passes)) == passes + 1


@pytest.mark.parametrize("index", [-1, 1, 7])
def test_a_switch_waits_once(index):
    function = lambda i, x: fnad.lax.switch(i, [np.sin, np.cos, np.tanh], x)
    assert waits(function, np.array(index), normal(400)) == 1


def test_a_library_call_does_not_change_its_operands():
    def loss(x, rows):
        return (x[rows] * x[rows[::-1]]).sum() + x.sum()

    x, rows = np.ones(9, np.float16), np.arange(20) % 9
    assert_same(generated(fnad.grad(loss), x, rows), fnad.grad(loss)(x, rows))


def test_jit_runs_generated_kernels_around_the_backends_library_calls():
    def loss(a, b):
        return np.sum(np.linalg.solve(a @ a.T + np.eye(20), np.sort(np.tanh(b))) ** 2)

    function, args = fnad.value_and_grad(loss), (normal(20, 20), normal(20))
    with installed():
        got = fnad.jit(function)(*fnad.device_put(args, "gpu"))
        assert_same([y.get() for y in got], function(*args))
