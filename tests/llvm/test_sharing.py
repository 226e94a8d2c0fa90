import numpy as np

import fnad
from fnad.backends.llvm import executable
from tests.oracles import assert_same, normal


def diffused(start, steps):
    u = np.zeros_like(start, shape=(steps, len(start)))
    u[0] = start
    for t in range(1, steps):
        u[t, 1:-1] = u[t - 1, 1:-1] + 0.1 * np.diff(u[t - 1], 2) * u[t - 1, :-2]
    return u


def test_the_steps_of_an_unrolled_loop_share_their_kernels(monkeypatch):
    counts, native_code = [], executable.NativeCode

    def counting(module):
        counts.append(sum(name.startswith("kernel") for name in module.definitions))
        return native_code(module)

    monkeypatch.setattr(executable, "NativeCode", counting)
    start = np.tanh(normal(100)) ** 2
    for steps in (8, 24):
        assert_same(fnad.jit(diffused, static_argnums=1)(start, steps), diffused(start, steps))
    assert 0 < counts[1] <= counts[0]
