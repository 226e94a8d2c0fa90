"""The Array API standard on traced arrays, by which SciPy's own code can be transformed."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import fnad
from tests.oracles import assert_same, normal


def test_transforms_pass_through_scipy():
    pytest.importorskip("scipy", "1.17", reason="older SciPy supports less of the Array API")
    done = subprocess.run(
        [sys.executable, "-m", "tests.numpy.scipy_through_array_api"],
        cwd=Path(__file__).parents[2],
        env={**os.environ, "SCIPY_ARRAY_API": "1"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_there_is_one_namespace_and_its_constructors_give_traced_arrays():
    def f(x):
        xp = x.__array_namespace__()
        made = xp.zeros(2, dtype=xp.float64, device=x.device)
        assert made.__array_namespace__() is xp.sum(made).__array_namespace__() is xp
        made[0] = xp.linalg.vector_norm(x) + xp.real(xp.fft.fft(x)[0]) + xp.special.expit(x[0])
        return made

    assert_same(fnad.jit(f)(np.array([0.0, 3, 4])), np.array([12.5, 0]))


@pytest.mark.parametrize(
    ("transform", "expected"),
    [
        (fnad.grad, True),
        (fnad.jit, False),
        (fnad.vmap, False),
        (lambda f: fnad.vmap(fnad.grad(f)), False),
    ],
)
def test_boolean_indexing_is_offered_only_where_values_are_known(transform, expected):
    def f(x):
        xp = x.__array_namespace__()
        assert xp.any  # The namespace keeps what it has looked up, which hides Python's `any`.
        info = xp.__array_namespace_info__()
        assert info.capabilities()["boolean indexing"] is expected
        assert info.default_dtypes()["real floating"] == np.float64
        return x.sum()

    transform(f)(normal(2, 3))


def test_a_descending_sort_is_stable():
    def f(x):
        xp = x.__array_namespace__()
        return xp.sort(x, descending=True), xp.argsort(x, descending=True), xp.argsort(x)

    want = np.array([2.0, 2, 1, 1]), np.array([1, 3, 0, 2]), np.array([0, 2, 1, 3])
    assert_same(fnad.jit(f)(np.array([1.0, 2, 1, 2])), want)


@pytest.mark.slow
def test_the_special_functions_need_no_import_of_fnad_scipy():
    program = """
import sys
import numpy as np
import fnad

def f(x):
    special = x.__array_namespace__().special
    return special.logsumexp(x) + special.erf(x).sum()

np.testing.assert_allclose(fnad.grad(f)(np.zeros(2)), 0.5 + 2 / np.sqrt(np.pi))
assert "fnad.scipy" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
