"""What the compiler must fuse, hoist and do in place, read from its plans rather than timed."""

import numpy as np
import pytest

import fnad
from fnad.backends.compiler.plan_ir import Kernel, LibraryCall, MatrixProduct, Repeat, walk
from fnad.backends.compiler.printing import plan_text
from fnad.backends.compiler.simplify import simplify
from fnad.backends.llvm.executable import cpu_plan
from fnad.transforms.jit.user_functions import stage_function
from tests.oracles import normal, unrolled


def plan_of(function, *args):
    program = stage_function(function, (args, {}), "jit").program
    return cpu_plan(simplify(program))


def steps_of(kind, steps):
    return [step for step in walk(steps) if isinstance(step, kind)]


def test_an_elementwise_gradient_is_one_loop_with_no_temporaries():
    plan = plan_of(fnad.grad(lambda x: np.sum(x * np.tanh(x + 0.1 * x**3))), np.ones(100_000))
    assert (len(plan.steps), plan.arena_bytes) == (1, 0)


def test_all_passes_over_a_row_share_a_kernel():
    def softmax(x):
        weights = np.exp(x - x.max(-1, keepdims=True))
        return weights / weights.sum(-1, keepdims=True)

    plan = plan_of(softmax, np.ones((500, 300)))
    assert (len(plan.steps), plan.arena_bytes) == (1, 0)


def test_nothing_quadratic_is_stored_for_pairwise_forces():
    energy = lambda x: np.sum(1 / np.sqrt(np.sum((x[:, None] - x) ** 2, -1) + 0.01))
    assert plan_of(fnad.grad(energy), np.ones((2000, 3))).arena_bytes < 2000 * 2000


def test_buffers_are_reused_once_dead():
    def chain(x, w):
        for _ in unrolled(20):
            x = np.tanh(x @ w)
        return x

    x = np.ones((100, 100))
    assert plan_of(chain, x, x).arena_bytes < 3 * x.nbytes


def test_transposes_fold_into_matrix_products():
    plan = plan_of(lambda a, b: (a.T @ b[::2].T).T, np.ones((50, 60)), np.ones((80, 50)))
    assert not steps_of(Kernel, plan.steps)[1:]
    assert len(steps_of(MatrixProduct, plan.steps)) == 1


def test_a_loop_does_no_invariant_work_and_no_outer_products():
    def loss(w, xs):
        step = lambda h, x: (np.tanh(h @ w.T + x @ np.exp(fnad.stop_gradient(w))), None)
        return fnad.lax.scan(step, np.zeros(32), xs)[0].sum()

    plan = plan_of(fnad.grad(loss), normal(32, 32), normal(100, 32))
    inside = [step for loop in steps_of(Repeat, plan.steps) for step in walk(loop.body)]
    assert all(buffer.size < 32 * 32 for step in inside for buffer in step.writes), plan_text(plan)
    assert len(steps_of(MatrixProduct, plan.steps)) == 1


@pytest.mark.parametrize("conditional", [False, True])
def test_a_loop_that_fills_an_array_does_so_in_place(conditional):
    def fill(i, x):
        change = lambda x: fnad.at(x)[i].set(np.sin(x[i - 1]))
        return fnad.lax.cond(x[i] > 0, change, lambda x: x, x) if conditional else change(x)

    plan = plan_of(lambda x: fnad.lax.fori_loop(1, 5000, fill, x), np.ones(5000))
    (loop,) = steps_of(Repeat, plan.steps)
    assert all(kernel.cost < 100 for kernel in steps_of(Kernel, loop.body)), plan_text(plan)


def test_an_operation_without_a_lowering_is_the_only_library_call():
    plan = plan_of(lambda x: abs(np.fft.fft(np.exp(1j * x))) ** 2, np.ones(64))
    assert [step.nodes[0].primitive.name for step in steps_of(LibraryCall, plan.steps)] == ["fft"]
