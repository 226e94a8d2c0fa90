"""Plans and profiles of a graph on a GPU, and its steps on several streams."""

import math

import numpy as np
import pytest

import fnad
from fnad.backends.cuda import executable
from fnad.errors import ArgumentError, InvalidValueError, UnsupportedError
from tests.devices.checks import assert_follows, on_gpu
from tests.devices.conftest import ON_GPU, WITH_KERNELS
from tests.oracles import normal

X, W = normal(24, 16), normal(16, 16) / 4


@pytest.fixture(params=[WITH_KERNELS, ON_GPU])
def kernels(request):
    return request.getfixturevalue(request.param)


def heads(x, w):
    """Three chains that need nothing of each other until the end."""
    a, b, c = np.tanh(x @ w) @ w, np.sin(x.T @ x) @ w, np.exp(w @ w.T / 9) @ x.T
    return np.sum(a @ b @ c) + np.sum(x[np.arange(100) % 7] * w[0])


def repeated(x, w):
    step = lambda h, row: (np.tanh(h @ w) + np.cos(w @ h) * row, np.sum(h))
    last, sums = fnad.lax.scan(step, w, x[:3])
    return np.sum(np.sort(sums)) + heads(x, last / 4)


def test_a_plan_for_a_gpu_needs_none():
    plan = fnad.trace(heads, X, W).plan("gpu")
    assert {step.kind for step in plan.steps} == {"kernel", "matmul"}
    assert "__global__" in plan.code("cuda") and plan.peak_bytes > X.nbytes
    assert math.isnan(plan.estimated_seconds) and math.isnan(plan.steps[0].estimated_seconds)
    assert "on a GPU" in repr(plan) and "estimate" not in plan._repr_html_()
    with pytest.raises(ArgumentError, match='"cuda"'):
        plan.code("llvm")


def test_what_has_no_plan_says_so():
    with pytest.raises(UnsupportedError, match="known only at run time"):
        fnad.trace(lambda x: np.sort(x[x > 0])[0], X).plan("gpu")
    with pytest.raises(ArgumentError, match='"cpu" and "gpu"'):
        fnad.trace(np.sin, X).plan("tpu")


def test_a_profile_is_of_the_device_that_has_the_arguments(kernels):
    profile = fnad.trace(repeated, X, W).profile(*on_gpu((X, W)))
    assert "__global__" in profile.plan.code("cuda")
    outermost = [row for row in profile.steps if not row.step.depth]
    assert {row.step.kind for row in outermost} == {"kernel", "matmul", "loop", "library"}
    assert all(row.runs == 1 and row.seconds > 0 for row in outermost)
    assert profile.total_seconds > 0 < profile.uncompiled_seconds and "speed-up" in repr(profile)


@pytest.mark.parametrize("count", [2, 4])
@pytest.mark.parametrize("function", [heads, repeated])
def test_several_streams_give_the_same_results(kernels, monkeypatch, function, count):
    used = set()

    def run_spread(placed, *rest, original=executable.run_spread):
        used.update(each.stream for each in placed)
        original(placed, *rest)

    monkeypatch.setattr(executable, "run_spread", run_spread)
    monkeypatch.setenv("FNAD_NUM_STREAMS", str(count))
    assert_follows(fnad.jit(fnad.value_and_grad(function, (0, 1))), X, W)
    assert used == set(range(count))


@pytest.mark.cuda
def test_a_missing_wait_would_be_noticed(stand_in_with_kernels, monkeypatch):
    monkeypatch.setattr("fnad.backends.cuda.streams._overlap", lambda some, others: False)
    monkeypatch.setenv("FNAD_NUM_STREAMS", "2")
    with pytest.raises(AssertionError):
        assert_follows(fnad.jit(heads), X, W)


@pytest.mark.parametrize("text", ["0", "many", "99"])
def test_a_bad_number_of_streams_is_refused(monkeypatch, text):
    monkeypatch.setenv("FNAD_NUM_STREAMS", text)
    with pytest.raises(InvalidValueError, match="FNAD_NUM_STREAMS"):
        executable.stream_count()
