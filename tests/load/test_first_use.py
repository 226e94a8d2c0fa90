"""Most of fnad is imported on first use, and a module that Ctrl-C stops there is run again."""

import gc
import importlib
import sys

import numpy as np
import pytest

import fnad
from tests.llvm.isolated import needs_posix, run_isolated, succeeds_in_fork


def use():
    return fnad.jit(fnad.grad(lambda x: np.sum(fnad.lax.map(np.sin, x))))(np.ones(2))


def interrupt_the_first_use():
    def recovers(module):
        def at_its_end(frame, event, _):
            in_module = frame.f_globals.get("__name__") == module
            if event == "return" and in_module and frame.f_code.co_name == "<module>":
                raise KeyboardInterrupt  # Which also ends the profiling.

        sys.setprofile(at_its_end)
        with pytest.raises(KeyboardInterrupt):
            use()
        return np.allclose(use(), np.cos(1))

    for module in [
        "fnad.primitives.arithmetic",
        "fnad.numpy._functions.reductions",
        "fnad.transforms.control.loop",
        "fnad.backends.compiler.lowering.movement",
        "fnad.backends.llvm.runtime.engine",
    ]:
        assert succeeds_in_fork(lambda module=module: recovers(module)), module


@pytest.mark.slow
@needs_posix
def test_ctrl_c_in_the_first_use():
    run_isolated(interrupt_the_first_use)


def count_primitives():
    importlib.import_module("tests.primitives.table").load()
    kinds = set(map(type, fnad.registry.primitives.values()))
    made = [item.name for item in gc.get_objects() if type(item) in kinds]
    assert sorted(made) == sorted(fnad.registry.primitives)


def test_no_name_comes_twice_without_an_interruption():
    run_isolated(count_primitives)
