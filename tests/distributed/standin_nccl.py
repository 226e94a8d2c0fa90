"""Stands in for `cupy.cuda.nccl`, over MPI. Run as a program, it checks the code that calls it."""

import ctypes
import itertools
import sys

import numpy as np
import pytest

available = True
NCCL_UINT8, NCCL_INT64, NCCL_FLOAT32, NCCL_FLOAT64 = 1, 4, 7, 8
NCCL_SUM, NCCL_MAX = 0, 2

_DTYPES = {NCCL_UINT8: "B", NCCL_INT64: "q", NCCL_FLOAT32: "f", NCCL_FLOAT64: "d"}
_OPS = {NCCL_SUM: np.add, NCCL_MAX: np.fmax}  # Unhelpfully, this maximum drops a NaN.
_tags = itertools.count()
calls = []


def _world():
    return sys.modules["mpi4py.MPI"].COMM_WORLD


def _array_at(address, count, datatype):
    dtype = np.dtype(_DTYPES[datatype])
    return np.frombuffer((ctypes.c_char * (count * dtype.itemsize)).from_address(address), dtype)


def get_unique_id():
    return bytes([_world().rank, next(_tags)])


class NcclCommunicator:
    def __init__(self, ndev, commId, rank):
        self._size, (self._first, self._tag), self._rank = ndev, commId, rank

    def _gathered(self, *operand):
        """Every member's operand, by way of the one that made the id."""
        world, own = _world(), (self._rank, _world().rank, _array_at(*operand).copy())
        if world.rank != self._first:
            world.send(own, self._first, self._tag)
            return world.recv(source=self._first, tag=self._tag)
        others = [world.recv(tag=self._tag) for _ in range(self._size - 1)]
        arrays = [array for *_, array in sorted([own, *others])]
        for _, member, _ in others:
            world.send(arrays, member, self._tag)
        return arrays

    def allReduce(self, sendbuf, recvbuf, count, datatype, op, stream):
        self.reduce(sendbuf, recvbuf, count, datatype, op, self._rank, stream)
        calls[-1] = "allReduce", self._size

    def reduce(self, sendbuf, recvbuf, count, datatype, op, root, stream):
        calls.append(("reduce", self._size))
        result = _OPS[op].reduce(self._gathered(sendbuf, count, datatype))
        if self._rank == root:
            _array_at(recvbuf, count, datatype)[:] = result

    def broadcast(self, sendbuff, recvbuff, count, datatype, root, stream):
        calls.append(("broadcast", self._size))
        _array_at(recvbuff, count, datatype)[:] = self._gathered(sendbuff, count, datatype)[root]


def main():
    import fnad
    from fnad.distributed import all_reduce, broadcast, data_parallel, shard
    from tests.devices import standin
    from tests.distributed import checks
    from tests.distributed.checks import OPS, RANK, assert_close, of_all_ranks, own

    with standin.installed() as cupy:
        cupy.cuda.nccl = sys.modules[__name__]
        on_gpu = lambda tree: fnad.device_put(tree, f"gpu:{RANK % 2}")
        stacks = [of_all_ranks(2, 3), of_all_ranks(5).astype("f"), np.arange(8).reshape(4, 2)]
        stacks[0][1, 0, 0] = np.nan
        for (op, reference), strategy in itertools.product(OPS.items(), checks.STRATEGIES):
            chosen = stacks if op == "max" else [*stacks, of_all_ranks(2) * (1 + 2j)]
            got = all_reduce(on_gpu(own(chosen)), op, strategy)
            assert {(type(x), x.device.id) for x in got} == {(cupy.ndarray, RANK % 2)}
            assert_close(fnad.device_get(got), [reference(stack, axis=0) for stack in chosen])
        assert_close(fnad.device_get(broadcast(on_gpu(own(stacks)), 3)), [s[3] for s in stacks])

        calls.clear()
        all_reduce(on_gpu(np.ones(2)), strategy="hierarchical")
        assert calls[0] == ("reduce", 2) and calls[-1] == ("broadcast", 2)
        assert all_reduce(("allReduce", 2) in calls) == 2  # One rank of each host.

        params, *batch = checks.problem(11)
        step = fnad.value_and_grad(checks.loss)
        inside, outside = data_parallel(step), fnad.value_and_grad(data_parallel(checks.loss))
        for f in (inside, outside):
            got = fnad.device_get(f(*on_gpu((params, *shard(batch)))))
            assert_close(fnad.tree.map(lambda x: x[()], got), step(params, *batch))

        with pytest.raises(fnad.errors.DistributedError, match=r"rank 0: .* on a GPU"):
            all_reduce(np.ones(2) if RANK else on_gpu(np.ones(2)))
        with pytest.raises(fnad.errors.DistributedError, match="one process for each GPU"):
            all_reduce(fnad.device_put(np.ones(2), f"gpu:{1 - RANK % 2}"))
    if RANK == 0:
        print("done", end="")


if __name__ == "__main__":
    main()
