"""A model of what a step costs, calibrated by timing a few small programs on this machine."""

from __future__ import annotations

import functools
import math
import time
from collections import Counter
from collections.abc import Callable, Container, Sequence
from typing import Any, NamedTuple

import numpy as np

from fnad.backends.compiler.loop_ir import Buffer, Load, stores_in
from fnad.backends.compiler.plan_ir import (
    Branch,
    Kernel,
    LibraryCall,
    MatrixProduct,
    Repeat,
    Step,
    is_shared,
)
from fnad.backends.compiler.scalar_ir import reachable
from fnad.backends.compiler.simplify import simplify
from fnad.backends.llvm.entry import EntryWriter
from fnad.backends.llvm.executable import cpu_plan
from fnad.backends.llvm.runtime.cores import thread_count
from fnad.core.tracing import EVAL, resume
from fnad.transforms.control.loops import fori_loop
from fnad.transforms.jit.jitted import jit
from fnad.transforms.jit.user_functions import stage_function

# A step that touches fewer bytes than this is assumed to work in the cache, at no cost in memory.
_CACHE_BYTES = 1 << 20
_SECONDS_PER_PROBE = 0.01
# How much more these cost than a Cholesky factorisation of the same matrix, roughly.
_FACTORISATIONS = {"cholesky": 1, "lu": 1.5, "det": 1.5, "slogdet": 1.5, "qr": 5, "cofactors": 5}
_FACTORISATIONS |= {"eigh": 20, "expm": 20, "least_squares": 20, "svd": 40, "eig": 100}

# Amounts of work, by the resource that they use.
Demand = Counter[str]


def bytes_moved(step: Step) -> int:
    """The size of what one run of a step reads and writes, each element counted once."""
    buffers = {*step.reads, *step.writes}
    if not isinstance(step, Kernel):
        return sum(buffer.nbytes for buffer in buffers)
    touched: Counter[Buffer] = Counter()  # A kernel may take just one row of a large buffer.
    for store, loops in stores_in(step.body):
        iterations = math.prod(loop.axis.extent for loop in loops)
        loaded = [expr.buffer for expr in reachable(store.roots()) if isinstance(expr, Load)]
        for buffer in (store.buffer, *loaded):
            touched[buffer] += iterations
    return sum(min(touched[b], b.size) * int(b.dtype.itemsize) for b in buffers if is_shared(b))


def demand(step: Step, callbacks: Container[Step]) -> Demand:
    """What one run of a step uses. Of the branches of a condition, the longest is taken."""
    blocks = [_total(block, callbacks) for block in step.blocks]
    if isinstance(step, Branch):
        return max(blocks, key=Counter.total)
    if isinstance(step, Repeat):
        return Counter({name: n * step.iterations for name, n in sum(blocks, Demand()).items()})
    used = Demand()
    if isinstance(step, Kernel):
        used.update(_arithmetic(step))
    elif isinstance(step, MatrixProduct):
        dtype = step.writes[0].dtype
        used["product"] = step.work * dtype.itemsize * (2 if dtype.kind == "c" else 1)
    elif isinstance(step, LibraryCall):
        used.update(_routine(step), callback=int(step in callbacks))
    else:
        return used
    if (moved := bytes_moved(step)) > _CACHE_BYTES:
        used["memory"] = moved
    return used


def _total(steps: Sequence[Step], callbacks: Container[Step]) -> Demand:
    return sum((demand(step, callbacks) for step in steps), Demand())


def _arithmetic(kernel: Kernel) -> dict[str, int]:
    stores = list(stores_in(kernel.body))
    if all(not loops or loops[-1].sequential for _, loops in stores):
        return {"scalar": kernel.cost}
    width = max(store.buffer.dtype.itemsize for store, _ in stores)
    threads = min(kernel.chunks.extent, thread_count()) if kernel.chunks else 1
    return {"vector": kernel.cost * width // threads}


def _routine(call: LibraryCall) -> dict[str, int]:
    name, sizes = call.nodes[0].primitive.name, [b.size for b in (*call.reads, *call.writes)]
    if name in _FACTORISATIONS:
        matrices = call.reads[0]
        return {"lapack": int(_FACTORISATIONS[name] * matrices.size * min(matrices.shape[-2:]))}
    if name in ("solve", "triangular_solve"):
        return {"lapack": 4 * call.writes[0].size * call.reads[0].shape[-1]}
    size = max(sizes, default=0)  # As for sorting and Fourier transforms.
    return {"numpy": size * size.bit_length()}


class _Probe(NamedTuple):
    """A program that prices `resource`. Any other resource that it uses has an earlier probe."""

    resource: str
    function: Callable[..., Any]
    argument: Any


def _probes() -> list[_Probe]:
    noise = np.random.default_rng(0).random

    def recurrence(x: Any) -> Any:
        return fori_loop(0, 20_000, lambda _, y: 3.7 * y * (1 - y) + 0.001 * x, x)

    return [
        _Probe("call", lambda x: x, noise(1)),
        _Probe("scalar", recurrence, noise(())),
        _Probe("vector", lambda x: np.tanh(x * x + 1) * np.exp(-x), noise(2048)),
        _Probe("memory", lambda x: x + 1, np.ones(1 << 20)),
        _Probe("product", lambda x: x @ x, noise((192, 192))),
        _Probe("lapack", lambda x: np.linalg.cholesky(x), np.eye(96) + 1),
        _Probe("callback", lambda x: np.sort(x), noise(4)),
        _Probe("numpy", lambda x: np.fft.fft(x), noise(8192) + 0j),
    ]


def shortest_time(run: Callable[[], object], seconds: float) -> float:
    """The quickest of the calls that fit in `seconds`, which is the least disturbed."""
    best, deadline = math.inf, time.perf_counter() + seconds
    while True:
        start = time.perf_counter()
        run()
        stop = time.perf_counter()
        best = min(best, stop - start)
        if stop >= deadline:
            return best


@functools.cache
def prices() -> dict[str, float]:
    """Seconds for a unit of each resource."""
    found: dict[str, float] = {}
    with resume(EVAL):
        for resource, function, argument in _probes():
            staged = stage_function(function, ((argument,), {}), "plan")
            plan = cpu_plan(simplify(staged.program))
            used = _total(plan.steps, EntryWriter(plan).callbacks) + Demand(call=1)
            run = functools.partial(jit(function), argument)
            run()
            seconds = shortest_time(run, _SECONDS_PER_PROBE)
            others = sum(found.get(name, 0) * amount for name, amount in used.items())
            # Noise in the earlier probes must not make this resource free.
            found[resource] = max(seconds - others, seconds / 10) / max(used[resource], 1)
    return found


def estimate(used: Demand) -> float:
    return sum(prices()[name] * amount for name, amount in used.items())
