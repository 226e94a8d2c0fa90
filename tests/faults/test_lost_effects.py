"""An effect happens as often as in the plain run, or fnad says that it cannot."""

import asyncio
import dataclasses
import os
import random
import time
import types
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import fnad
from fnad import lax
from fnad.errors import MutationError
from tests.oracles import without_source

X = np.array([1.0, 2.0, 3.0])
RNG = np.random.default_rng(0)

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

REPEATERS = {
    "jit": lambda f: (lambda compiled: [compiled(x) for x in X])(fnad.jit(f)),
    "vmap": lambda f: fnad.vmap(f)(X),
    "map": lambda f: lax.map(f, X),
}
UNSEEN_DRAWS = {
    "scipy": lambda x: x + stats.norm.rvs(),
    "scipy with a generator": lambda x: x + stats.norm.rvs(random_state=RNG),
    "numpy": without_source(lambda x: x + np.random.rand()),
    "a generator": without_source(lambda x: x + RNG.normal()),
    "python": without_source(lambda x: x + random.random()),
}


class TestDraws:
    @pytest.mark.parametrize("repeat", REPEATERS)
    @pytest.mark.parametrize("draw", UNSEEN_DRAWS)
    def test_one_in_code_that_is_not_rewritten_warns(self, repeat, draw):
        with pytest.warns(UserWarning, match="will repeat the same numbers"):
            REPEATERS[repeat](UNSEEN_DRAWS[draw])

    def test_one_under_vmap_warns(self):
        with pytest.warns(UserWarning, match="every example"):
            fnad.vmap(lambda x: x + np.random.normal())(X)

    def test_each_step_of_a_loop_draws_from_the_plain_stream(self):
        rng, want = np.random.default_rng(1), np.random.default_rng(1).normal(size=9)
        walk = lax.scan(lambda x, _: (x + rng.normal(),) * 2, 0.0, length=6)[1]
        assert_allclose(walk, want[:6].cumsum())
        step = lambda carry: (carry[0] + 1, carry[1] + rng.normal())
        assert_allclose(lax.while_loop(lambda c: c[0] < 3, step, (0, 0.0))[1], want[6:].sum())

    def test_the_systems_generator_draws_in_each_call(self):
        system = random.SystemRandom()
        assert len(set(REPEATERS["jit"](lambda x: 0 * x + system.random()))) == 3

    def test_a_generator_of_fnad_numpy_from_outside_takes_a_traced_mean(self):
        rng = fnad.numpy.random.default_rng(0)
        assert fnad.grad(lambda mean: rng.normal(mean, 1.0))(1.0) == 1


class TestFunctionsRunOnce:
    def test_under_chunks(self):
        rng, row = np.random.default_rng(0), np.random.default_rng(0).normal(size=5)
        found = fnad.hessian(lambda w: (rng.normal(size=5) @ w) ** 2, chunk_size=2)(np.ones(5))
        assert_allclose(found, 2 * np.outer(row, row))
        calls = []
        fnad.vmap(lambda x: calls.append(None) or x, chunk_size=2)(np.ones(5))
        assert len(calls) == 1

    @pytest.mark.parametrize(
        "part", [lambda x: x[x > 1].sum(), lambda x: {1: x[1:]}[int(x[0])].sum()]
    )
    def test_under_checkpoint(self, part):
        calls = [0]

        @fnad.checkpoint
        def cell(x):
            calls[0] += 1
            return calls[0] * part(x)

        assert fnad.grad(lambda x: cell(x) + cell(x))(X).tolist() == [0, 3, 3]


class TestWhatHappensOnlyWhileTracing:
    def test_a_counter_in_a_loop_or_a_branch_warns(self):
        state = types.SimpleNamespace(steps=0)

        def counted(x):
            state.steps += 1
            return state.steps * x

        with pytest.warns(UserWarning, match="map changes the attribute `steps`"):
            lax.map(counted, X)
        with pytest.warns(UserWarning, match="cond changes"):
            lax.cond(True, np.sin, counted, 1.0)

    def test_a_cache_or_a_constant_setting_does_not(self):
        cache = {"mode": "fast"}

        def scaled(x):
            cache["mode"] = "fast"
            return x * cache.setdefault("scale", 2.0) * next(iter([1.0]))

        assert_allclose(lax.map(scaled, X), 2 * X)

    @pytest.mark.parametrize("repeat", ["jit", "map"])
    def test_an_iterator_warns(self, repeat):
        items = iter(range(99))
        with pytest.warns(UserWarning, match="iterator"):
            REPEATERS[repeat](lambda x: x * next(items))

    def test_the_clock_warns(self):
        with pytest.warns(UserWarning, match="clock"):
            fnad.jit(lambda x: x * time.time())(X)
        assert fnad.grad(lambda x: x + time.time())(1.0) == 1

    def test_a_refusal_that_code_without_a_source_swallows_warns(self):
        def guarded(x):
            try:
                return x * float(x)
            except TypeError:
                return 0 * x

        assert fnad.grad(guarded)(3.0) == 6
        with pytest.warns(UserWarning, match="a handler in it caught"):
            fnad.grad(without_source(guarded))(3.0)


VIEWERS = {
    "jit": fnad.jit(lambda u: u[1:]),
    "jit of a closure": lambda u: fnad.jit(lambda: u[1:])(),
    "checkpoint": fnad.checkpoint(lambda u: u[1:]),
    "checkpoint of a closure": lambda u: fnad.checkpoint(lambda: u[1:])(),
    "cond": lambda u: lax.cond(u[0] > 0, lambda u: u[1:], lambda u: u[:-1], u),
    "cond of a closure": lambda u: lax.cond(u[0] > 0, lambda: u[1:], lambda: u[:-1]),
}


@pytest.mark.parametrize("name", VIEWERS)
def test_a_write_through_a_returned_view_arrives_or_raises(name):
    def energy(x, copy):
        u = x.copy()
        view = VIEWERS[name](u)
        (view.copy() if copy else view)[0] = 0
        return u @ u

    assert fnad.grad(energy)(X, True).tolist() == [2, 4, 6]
    if name.startswith("checkpoint"):
        assert fnad.grad(energy)(X, False).tolist() == [2, 0, 6]
    else:
        with pytest.raises(MutationError, match=r"return a \.copy\(\)"):
            fnad.grad(energy)(X, False)


class TestObjects:
    @pytest.mark.parametrize("register", [lambda kind: kind, fnad.tree.register_dataclass])
    def test_an_attribute_beside_the_fields_of_a_dataclass_is_kept(self, register):
        @register
        @dataclasses.dataclass
        class Model:
            w: np.ndarray
            training = True

        model, loss = Model(X), lambda model: model.w.sum() * (2 if model.training else 1)
        model.training = False
        assert fnad.jit(loss)(model) == fnad.value_and_grad(loss)(model)[0] == 6

    def test_results_do_not_share_a_static_list(self):
        @fnad.tree.register_dataclass
        @dataclasses.dataclass
        class Layer:
            w: np.ndarray
            names: list = dataclasses.field(metadata={"static": True})

        make = fnad.jit(lambda w: Layer(w, ["dense"]))
        make(X).names.append("relu")
        assert make(X).names == ["dense"]

    def test_a_replaced_item_of_an_argument_reaches_the_caller(self):
        state = {"w": X}
        fnad.jit(lambda state: state.update(w=state["w"] - 1))(state)
        assert state["w"].tolist() == [0, 1, 2]


class TestBlocksThatOverlap:
    def test_tapes_in_tasks(self):
        async def job(turns):
            with fnad.Tape() as tape:
                tape.watch(2.0)
                for _ in range(turns):
                    await asyncio.sleep(0)

        async def both():
            await asyncio.gather(job(1), job(3), return_exceptions=True)

        asyncio.run(both())
        assert type(fnad.jit(lambda x: 2 * x)(X)) is np.ndarray

    def test_no_grad_in_a_generator_leaves_the_callers_tape_recording(self):
        def batches():
            with fnad.no_grad():
                yield 1.0

        next(data := batches())
        with fnad.Tape() as tape:
            next(data, None)
            x = tape.watch(3.0)
            y = x * x
        assert tape.gradient(y, x) == 6

    def test_no_grad_decorates_a_generator(self):
        @fnad.no_grad()
        def scales(x):
            yield 1 * x

        assert_allclose(fnad.grad(lambda x: np.sum(x * next(scales(x))))(X), X)


class TestSurroundings:
    @pytest.mark.parametrize(
        "read",
        [np.loadtxt, lambda path: path.read_text(), lambda path: next(open(str(path)))],  # noqa: SIM115
    )
    @pytest.mark.filterwarnings("ignore::ResourceWarning")
    def test_a_changed_file_is_read_again(self, tmp_path, read):
        (path := tmp_path / "scale.txt").write_text("2")
        scaled = fnad.jit(lambda x: x * float(read(path)))
        assert scaled(1.0) == scaled(1.0) == 2
        path.write_text("30")
        assert scaled(1.0) == 30
        assert scaled.cache_info().misses == 2

    def test_getenv(self, monkeypatch):
        scaled = fnad.jit(lambda x: x * float(os.getenv("FNAD_TEST_SCALE", "2")))
        assert scaled(1.0) == 2
        monkeypatch.setenv("FNAD_TEST_SCALE", "3")
        assert scaled(1.0) == 3


class TestGraphs:
    def test_another_order_of_keys_warns_also_after_loading(self, tmp_path):
        graph = fnad.trace(lambda d: np.stack(list(d.values())), {"b": 1.0, "a": 2.0})
        graph.save(path := tmp_path / "graph.fnad")
        for each in graph, fnad.load(path):
            assert each({"b": 3.0, "a": 4.0}).tolist() == [3, 4]
            with pytest.warns(UserWarning, match="another order"):
                each({"a": 4.0, "b": 3.0})

    def test_another_layout_warns_only_if_the_function_looked_at_it(self):
        matrix = np.arange(6.0).reshape(2, 3)
        with pytest.warns(UserWarning, match="goes by what it saw"):
            fnad.trace(lambda a: a.ravel("K"), matrix)(np.asfortranarray(matrix))
        with warnings.catch_warnings(action="error"):
            assert fnad.trace(np.sum, matrix)(np.asfortranarray(matrix)) == 15
