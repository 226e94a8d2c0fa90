import itertools
import json
import subprocess
import sys
import time

import llvmlite.binding as llvm
import numpy as np
import pytest

import fnad
from fnad import lax
from fnad.backends.compiler.printing import plan_text
from fnad.backends.llvm import executable
from fnad.graph.performance import profile as profiling
from tests.oracles import unrolled

W, X = np.random.default_rng(0).normal(size=(2, 96, 96)) / 10


@pytest.fixture(autouse=True)
def few_repeats(monkeypatch):
    monkeypatch.setattr(profiling, "_SECONDS_OF_REPEATS", 0.002)


def layers(w, x):
    for _ in range(4):
        x = x @ w
        x = np.tanh(x) + 1
    return x


def opaque(function):
    return fnad.custom_function(function, opaque=True, out_like=lambda x: x)


def code_of(step):
    return [str(source).split("   ")[1] for source in step.sources]


def test_steps_tell_what_was_fused_and_from_where():
    plan = fnad.trace(layers, W, X).plan()
    assert [step.kind for step in plan.steps] == ["matmul", "kernel"] * 4
    assert plan.steps[1].operations == ("tanh", "add")
    assert code_of(plan.steps[1]) == ["x = np.tanh(x) + 1"]
    assert [step.bytes for step in plan.steps[:2]] == [3 * X.nbytes, 2 * X.nbytes]
    assert not plan.fallbacks
    assert "x = np.tanh(x) + 1" in str(plan)


def test_the_plan_is_the_one_that_a_call_runs(monkeypatch):
    graph = fnad.trace(fnad.grad(lambda w, x: layers(w, x).sum()), W, X)
    planned, made, original = graph.plan().code(), [], executable.cpu_plan
    monkeypatch.setattr(executable, "cpu_plan", lambda *a: made.append(original(*a)) or made[-1])
    graph(W, X)
    assert list(map(plan_text, made)) == [planned]


def test_fallbacks_are_named_and_a_plan_runs_nothing():
    calls = []

    @opaque
    def legacy(ctx, x):
        calls.append(x)
        return x

    plan = fnad.trace(lambda x: legacy(x + 1) * 2, X).plan()
    assert [(step.kind, step.operations) for step in plan.fallbacks] == [("numpy", ("legacy",))]
    assert "1 of them in NumPy" in str(plan)
    assert not calls


def test_buffers_share_memory_only_if_their_lifetimes_are_apart():
    buffers = fnad.trace(layers, W, X).plan().buffers
    assert [(b.first_step, b.last_step) for b in buffers] == [(i, i + 1) for i in range(7)]
    assert [b.reuses_memory for b in buffers] == [False] * 2 + [True] * 5
    assert all(abs(a.offset - b.offset) >= X.nbytes for a, b in itertools.pairwise(buffers))


def test_parallel_groups():
    plan = fnad.trace(lambda w, x: (w @ w) * (x @ x), W, X).plan()
    kinds = [[step.kind for step in group] for group in plan.parallel_groups]
    assert kinds == [["matmul", "matmul"], ["kernel"]]


def test_code():
    plan = fnad.trace(layers, W, X).plan()
    assert "tanh(" in plan.code()
    llvm.parse_assembly(plan.code("llvm")).verify()
    with pytest.raises(fnad.errors.ArgumentError, match="llvm"):
        plan.code("c")


def test_the_estimate_follows_the_work():
    def estimate(size, passes):
        def power(x):
            return lax.fori_loop(0, passes, lambda _, y: np.tanh(y @ x), x)

        plan = fnad.trace(power, np.zeros((size, size))).plan()
        return next(step.estimated_seconds for step in plan.steps if step.kind == "loop")

    assert estimate(64, 1000) == pytest.approx(10 * estimate(64, 100))
    assert 0 < 4 * estimate(64, 100) <= estimate(128, 100)


# Scratch memory is kept between calls, so these run in a new process, each needing more.
MEASURE_PEAKS = """
import json, tracemalloc
import numpy as np
import fnad

def chain(x):
    for _ in range(5):
        x = np.tanh(x @ np.eye(32))
    return x

legacy = fnad.custom_function(lambda ctx, x: x + 1, opaque=True, out_like=lambda x: x)
functions = [
    lambda x: np.exp(x) * x + 1,
    lambda x: np.sort(x) * x,
    lambda x: legacy(x * 2) * x,
    lambda x: chain(x) + chain(2 * x),
    fnad.grad(lambda x: np.sum(chain(x) ** 2)),
]
import psutil  # A large plan loads it, to see whether the memory is free.
x, peaks = np.ones((40_000, 32)), []
for function in functions:
    fnad.jit(function)(x[:1000])  # Imports, and routines that are compiled once.
for function in functions:
    graph = fnad.trace(function, x)
    planned = graph.plan().peak_bytes
    tracemalloc.start()
    graph(x)
    peaks.append((planned, tracemalloc.get_traced_memory()[1]))
    tracemalloc.stop()
print(json.dumps(peaks))
"""


def test_the_planned_peak_is_the_measured_one():
    peaks = json.loads(subprocess.check_output([sys.executable, "-c", MEASURE_PEAKS]))
    assert len(peaks) == 5
    for planned, measured in peaks:
        assert planned == pytest.approx(measured, rel=0.03)


def test_a_profile_has_each_step():
    profile = fnad.trace(layers, W, X).profile(W, x=X)
    assert [row.step for row in profile.steps] == list(profile.plan.steps)
    assert all(row.runs == 1 and row.seconds >= 0 for row in profile.steps)
    assert profile.total_bytes == 20 * X.nbytes
    assert profile.speedup == profile.uncompiled_seconds / profile.total_seconds
    assert profile.uncompiled_finished
    assert "x = x @ w" in str(profile)
    assert "x = x @ w" in profile._repr_html_()


def test_time_goes_to_the_step_that_took_it():
    @opaque
    def nap(ctx, x):
        time.sleep(0.002)
        return x

    graph = fnad.trace(lambda x: lax.fori_loop(0, 3, lambda _, y: nap(y) + 1, x), X)
    rows = {row.step.kind: row for row in graph.profile(X).steps}
    assert rows["numpy"].runs == 3
    assert 0.0059 < rows["numpy"].seconds <= rows["loop"].seconds + 1e-4


def test_runs_count_the_passes_and_the_branches_taken():
    def f(x, n):
        def step(carry):
            i, y = carry
            return i + 1, lax.cond(i % 3 == 0, lambda: y @ x, lambda: np.tanh(y))

        return lax.while_loop(lambda carry: carry[0] < n, step, (0, x))

    rows = fnad.trace(f, X, 1).profile(X, 7).steps
    runs = {row.step.operations: row.runs for row in rows}
    assert (runs["contract",], runs["tanh",], runs["cond",]) == (3, 4, 7)


def orbit(x):
    def step(_, y):
        return 3.7 * y * (1 - y)

    return lax.fori_loop(0, 1_000_000, step, x)


def test_a_loop_of_tiny_steps_is_timed_whole_and_slow_numpy_is_stopped(monkeypatch):
    monkeypatch.setattr(profiling, "_LEAST_PATIENCE_SECONDS", 0.01)
    monkeypatch.setattr(profiling, "_PATIENCE", 0)
    profile = fnad.trace(orbit, 0.3).profile(0.3)
    (loop,) = [row for row in profile.steps if row.step.kind == "loop"]
    assert "return 3.7 * y * (1 - y)" in code_of(loop)
    assert not any(row.step.depth for row in profile.steps)
    assert not profile.uncompiled_finished
    assert "speed-up of over" in str(profile)
    assert 0 < orbit(0.3) < 1  # The deadline is gone.


def test_profile_checks_its_arguments_and_raises_what_a_call_would():
    graph = fnad.trace(lambda x, i: x[i], X, 0)
    with pytest.raises(fnad.errors.ShapeError):
        graph.profile(X[0], 0)
    with pytest.raises(IndexError):
        graph.profile(X, 500)
    with pytest.raises(fnad.errors.ArgumentError, match="real arrays"):
        fnad.jit(lambda x: graph.profile(x, 0))(X)


def test_a_long_plan_is_cut_short_unless_printed():
    def long(w, x):
        for _ in unrolled(8):
            x = layers(w, x)
        return x

    plan = fnad.trace(long, W, X).plan()
    assert repr(plan).count("matmul") == plan._repr_html_().count("matmul") == 20
    assert str(plan).count("matmul") == 32
