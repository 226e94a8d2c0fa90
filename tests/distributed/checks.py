"""What must hold on any number of ranks. Run as a program, it goes through all of it.

Each rank can make every rank's data, and so works out by itself what to expect.
"""

import tempfile
import types
import warnings
from pathlib import Path
from unittest import mock

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fnad
from fnad import distributed
from fnad.backends.mpi import buckets
from fnad.distributed import all_reduce, broadcast, data_parallel, shard
from fnad.transforms.collectives import STRATEGIES

RANK, SIZE = distributed.rank(), distributed.size()
OPS = {"sum": np.sum, "mean": np.mean, "max": np.max}
REAL = [bool, np.int8, np.uint8, np.int64, np.uint64, np.float16, np.float32, np.float64]


def of_all_ranks(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal((SIZE, *shape))


def assert_close(got, want):
    assert fnad.tree.flatten(got)[1] == fnad.tree.flatten(want)[1]
    for a, b in zip(fnad.tree.leaves(got), fnad.tree.leaves(want)):
        assert (type(a), a.shape, a.dtype) == (type(b), b.shape, b.dtype)
        if a.dtype.kind in "biu":
            assert_array_equal(a, b)
        else:
            tolerance = 1e-11 if a.real.itemsize == 8 else 1e-3
            assert_allclose(a, b, rtol=tolerance, atol=tolerance / 100)


def own(stacks):
    return fnad.tree.map(lambda stack: stack[RANK], stacks)


def check_reductions_are_numpy_s():
    whole = np.random.default_rng(0).integers(0, 128, (SIZE, 2, 3))
    stacks = {np.dtype(dtype).name: whole.astype(dtype) for dtype in REAL}
    stacks["uint64"][-1, 0] += np.uint64(1 << 63)
    stacks |= {"scalar": of_all_ranks(), "empty": of_all_ranks(0, 2), "negative": -whole}
    stacks["special"] = of_all_ranks(SIZE + 1)
    stacks["special"][np.diag_indices(SIZE)] = np.nan
    stacks["special"][0, -1] = -np.inf
    for op, reference in OPS.items():
        chosen = stacks | ({} if op == "max" else {"complex": whole * (1 + 2j)})
        want = {name: reference(stack, axis=0) for name, stack in chosen.items()}
        for strategy in STRATEGIES:
            assert_close(all_reduce(own(chosen), op, strategy), want)
        assert_close(fnad.jit(all_reduce)(own(chosen), op), want)


def check_half_precision_is_summed_in_single():
    assert all_reduce(np.float16(60000), "mean") == 60000
    total = all_reduce(np.full(2, 3, ml_dtypes.bfloat16))
    assert total.dtype == ml_dtypes.bfloat16
    assert total.tolist() == [3 * SIZE] * 2


def check_memory_layout_does_not_matter():
    stack = of_all_ranks(3, 4)
    x = np.asfortranarray(stack[RANK]) if RANK % 2 else stack[RANK].copy()
    total = all_reduce(x)
    assert_close(total, stack.sum(axis=0))
    assert_close(x, stack[RANK])
    assert not np.shares_memory(total, x)


def check_leaves_across_and_beyond_buckets():
    stacks = [of_all_ranks(n, seed=n) for n in (3, 4, 2, 29, 0, 8, 1)]
    with mock.patch.object(buckets, "BUCKET_BYTES", 64):
        assert_close(all_reduce(own(stacks)), [stack.sum(axis=0) for stack in stacks])


def check_broadcast():
    stacks = {"w": of_all_ranks(2, 3), "flags": of_all_ranks(3) > 0, "n": np.arange(SIZE)}
    for root in {0, SIZE - 1}:
        want = {name: stack[root] for name, stack in stacks.items()}
        assert_close(broadcast(own(stacks), root), want)
    assert_close(fnad.jit(broadcast, static_argnums=1)(own(stacks), root), want)
    assert broadcast(np.array(RANK + 1, ml_dtypes.bfloat16)) == 1


def check_shard():
    x = np.arange(21).reshape(3, 7)
    assert_close(shard({"x": x.T}), {"x": np.array_split(x.T, SIZE)[RANK]})
    assert_close(shard(x, axis=-1), np.array_split(x, SIZE, axis=1)[RANK])
    assert_close(fnad.jit(shard)(x), np.array_split(x, SIZE)[RANK])


def coupled(x, combine):
    return np.sum(np.sin(x * combine(x)), axis=-1)


def check_derivatives_are_those_of_the_whole_job():
    stack, tangents = of_all_ranks(3), of_all_ranks(3, seed=1)
    stack[:, 0] = 1.5  # A tie for the maximum.
    pairs = [(lambda x: broadcast(x, SIZE - 1), lambda xs: xs[-1])]
    pairs += [
        (lambda x, op=op: all_reduce(x, op), lambda xs, f=f: f(xs, axis=0)) for op, f in OPS.items()
    ]
    for collective, reference in pairs:
        local = lambda x, combine=collective: coupled(x, combine)
        whole = lambda xs, combine=reference: coupled(xs, combine)
        gradient = fnad.grad(lambda xs, whole=whole: whole(xs).sum())
        for f in (fnad.grad(local), fnad.jit(fnad.grad(local)), fnad.grad(fnad.jit(local))):
            assert_close(f(stack[RANK]), gradient(stack)[RANK])
        assert_close(fnad.grad(fnad.checkpoint(local))(stack[RANK]), gradient(stack)[RANK])
        for f, reference in ((local, whole), (fnad.grad(local), gradient)):
            got = fnad.jvp(f, [stack[RANK]], [tangents[RANK]])
            assert_close(got, own(fnad.jvp(reference, [stack], [tangents])))


def check_vmap():
    stack = of_all_ranks(3, 2)
    got = fnad.vmap(lambda x, y: all_reduce((x, y)), in_axes=(1, None))(stack[RANK], 1.0)
    assert_close(got, (stack.sum(axis=0).T, np.full(2, float(SIZE))))


def check_compiled_collectives_keep_their_order():
    """The ranks compile different programs, and use different results."""

    def f(x):
        first, second, third = (all_reduce(x * factor) for factor in (1, 10, 100))
        return [third, first, second][RANK % 3]

    assert fnad.jit(f)(1.0) == SIZE * [100, 1, 10][RANK % 3]


def check_a_collective_on_a_constant_runs_at_each_call():
    f = fnad.jit(lambda: all_reduce(1))
    for _ in range(2):
        assert (f() if RANK else all_reduce(1)) == SIZE


def check_loops():
    def relax(x):
        return fnad.lax.fori_loop(0, 3, lambda _, x: (x + all_reduce(x, "mean")) / 2, x)

    stack = of_all_ranks(2)
    assert_close(relax(stack[RANK]), stack[RANK] / 8 + stack.mean(axis=0) * 7 / 8)
    assert_close(fnad.jit(fnad.grad(lambda x: relax(x).sum()))(stack[RANK]), np.ones(2))


def check_a_saved_graph_keeps_its_collectives():
    stack = of_all_ranks(2)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "graph.fnad")
        fnad.trace(lambda x: all_reduce(x, "mean") + broadcast(x), stack[0]).save(path)
        assert_close(fnad.load(path)(stack[RANK]), stack.mean(axis=0) + stack[0])


def problem(count):
    rng = np.random.default_rng(0)
    params = {"w": rng.standard_normal((3, 4)), "v": rng.standard_normal(4)}
    return params, rng.standard_normal((count, 3)), rng.standard_normal(count)


def loss(params, x, y, penalty=0.1):
    errors = np.tanh(x @ params["w"]) @ params["v"] - y
    return np.mean(errors**2) + penalty * np.sum(params["v"] ** 2)


def trained(loss_and_grads, params, *batch):
    losses = []
    for _ in range(10):
        value, grads = loss_and_grads(params, *batch)
        params = fnad.tree.map(lambda p, g: p - 0.05 * g, params, grads)
        losses.append(value)
    return params, losses


def check_training_matches_a_single_process():
    params, *batch = problem(11)
    want = trained(fnad.value_and_grad(loss), params, *batch)
    for strategy in STRATEGIES:
        step = data_parallel(fnad.value_and_grad(loss), strategy=strategy)
        compiled = fnad.jit(step)
        assert_close(trained(step, params, *shard(batch)), want)
        assert_close(got := trained(compiled, params, *shard(batch)), want)
        assert compiled.cache_info().misses == 1
        assert_array_equal(got[0]["w"], broadcast(got[0]["w"]))  # The ranks do not drift apart.


def check_shards_may_be_empty():
    params, *batch = problem(1)
    want = fnad.value_and_grad(loss)(params, *batch)
    inside, outside = data_parallel(fnad.value_and_grad(loss)), data_parallel(loss)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        for step in (inside, fnad.jit(inside), fnad.value_and_grad(outside)):
            assert_close(step(params, *shard(batch)), want)
        for step in (inside, fnad.jit(inside)):
            with pytest.raises(ZeroDivisionError, match="no example on any rank"):
                step(*problem(0))


def check_derivatives_of_a_data_parallel_function():
    params, x, y = problem(7)
    want = fnad.grad(loss, (0, 1, 3))(params, x, y, 0.3)
    got = fnad.grad(data_parallel(loss), (0, 1, 3))(params, *shard((x, y)), 0.3)
    assert_close(got, (want[0], shard(want[1]), want[2]))
    got = fnad.jit(fnad.hessian(data_parallel(loss)))(params, *shard((x, y)))
    assert_close(got, fnad.hessian(loss)(params, x, y))


def check_a_plain_object_as_the_model():
    params, *batch = problem(7)
    model, of_model = types.SimpleNamespace(**params), lambda model, *xy: loss(vars(model), *xy)
    want = fnad.grad(loss)(params, *batch)
    for gradient in (fnad.grad(data_parallel(of_model)), data_parallel(fnad.grad(of_model))):
        assert_close(vars(gradient(model, *shard(batch))), want)


def check_batch_statistics_across_unequal_shards():
    def centred(params, x, y, total=all_reduce):
        hidden = np.sin(x @ params["w"][:, :3])
        return loss(params, hidden - total(hidden.sum(axis=0)) / total(len(x)), y)

    params, *batch = problem(7)
    want = fnad.grad(centred)(params, *batch, lambda x: x)
    assert_close(fnad.grad(data_parallel(centred))(params, *shard(batch)), want)


def check_memory_statistics_come_from_all_ranks():
    gathered = distributed.memory_stats()
    assert len(gathered) == SIZE
    assert {type(stats) for stats in gathered} == {type(fnad.memory_stats())}


CHECKS = {name[6:]: check for name, check in globals().items() if name.startswith("check_")}

if __name__ == "__main__":
    for name, check in CHECKS.items():
        check()
        if all_reduce(1) == SIZE and RANK == 0:
            print(f"{name} holds on {SIZE} ranks", flush=True)
