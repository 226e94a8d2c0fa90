import copy
import pickle
import subprocess
import sys
import threading

import cloudpickle
import numpy as np
import pytest

import fnad
from tests.llvm.isolated import needs_posix, run_isolated, succeeds_in_fork
from tests.load import workers


@pytest.mark.parametrize("name", workers.FUNCTIONS)
def test_a_copy_gives_the_same_result(name):
    function = workers.FUNCTIONS[name]
    want = function(workers.X)
    for made in (pickle.loads(pickle.dumps(function)), copy.deepcopy(function)):
        np.testing.assert_equal(made(workers.X), want)


def test_cloudpickle_takes_a_local_function_whose_rule_calls_it():
    @fnad.custom_jvp
    def f(x):
        return np.exp(x)

    f.defjvp(lambda primals, tangents: (f(*primals), 2 * f(*primals) * tangents[0]))
    assert pickle.loads(cloudpickle.dumps(fnad.jit(fnad.grad(fnad.grad(f)))))(0.0) == 4


@pytest.mark.slow
@pytest.mark.parametrize("method", ["fork", "spawn", "joblib"])
def test_workers_take_the_functions_of_a_script(method):
    subprocess.run([sys.executable, workers.__file__, method], check=True, timeout=120)


def fork_while_threads_work():
    x, stop = np.linspace(0, 1, 1 << 17), threading.Event()
    shared = fnad.jit(lambda x: np.sum(np.sin(x)))

    def is_right():
        fresh = fnad.jit(fnad.grad(lambda x: shared(x) * 2))
        return np.isclose(shared(x), np.sin(x).sum()) and np.allclose(fresh(x), 2 * np.cos(x))

    def work():
        while not stop.is_set():
            is_right()

    assert is_right()
    for _ in range(2):
        threading.Thread(target=work).start()
    try:
        assert all(succeeds_in_fork(is_right) for _ in range(8))
    finally:
        stop.set()


@pytest.mark.slow
@needs_posix
def test_a_fork_while_other_threads_compile_and_run():
    run_isolated(fork_while_threads_work)
