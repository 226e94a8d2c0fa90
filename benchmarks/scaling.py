"""How much faster two single-threaded ranks take a compute-bound training step than one.

    python benchmarks/scaling.py

The batch is the same in both runs. They take turns, and each has the time of its best round. Run it
on an idle machine with a core for each rank.
"""

import argparse
import itertools
import os
import shutil
import statistics
import subprocess
import sys
import sysconfig
import time

import numpy as np

import fnad

LAYER_SIZES = [256, 256, 256, 256, 10]
THREAD_VARIABLES = ["FNAD_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"]


def loss(layers, x, labels):
    for weight in layers[:-1]:
        x = np.tanh(x @ weight)
    return fnad.nn.cross_entropy(x @ layers[-1], labels)


def time_steps(options):
    """Runs on every rank. Rank 0 prints the median seconds of a step, and the last loss."""
    rng = np.random.default_rng(0)
    shapes = itertools.pairwise(LAYER_SIZES)
    layers = [rng.standard_normal((n, m), np.float32) / n**0.5 for n, m in shapes]
    x = rng.standard_normal((options.batch_size, LAYER_SIZES[0]), np.float32)
    batch = fnad.distributed.shard((x, rng.integers(0, LAYER_SIZES[-1], len(x))))
    averaged = fnad.distributed.data_parallel(fnad.value_and_grad(loss), strategy=options.strategy)

    @fnad.jit
    def step(layers, batch):
        value, grads = averaged(layers, *batch)
        return fnad.tree.map(lambda p, g: p - 0.1 * g, layers, grads), value

    seconds = []
    for _ in range(options.steps + 2):
        start = time.perf_counter()
        layers, value = step(layers, batch)
        seconds.append(time.perf_counter() - start)
    if fnad.distributed.rank() == 0:
        print(statistics.median(seconds[2:]), value)


def run_on(ranks):
    mpiexec = shutil.which("mpiexec", path=sysconfig.get_path("scripts")) or shutil.which("mpiexec")
    if mpiexec is None:
        sys.exit('This benchmark needs mpiexec: pip install ".[mpi]"')
    command = [mpiexec, "-n", str(ranks), sys.executable, __file__, "--as-rank", *sys.argv[1:]]
    environment = os.environ | dict.fromkeys(THREAD_VARIABLES, "1")
    return map(float, subprocess.check_output(command, env=environment, text=True).split())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--ranks", type=int, default=2, help="how many to compare with one")
    parser.add_argument("--batch-size", type=int, default=8192)
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--strategy", default="all_reduce")
    parser.add_argument("--as-rank", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.as_rank:
        time_steps(options)
        return
    counts, times = (1, options.ranks), []
    rounds = [[tuple(run_on(ranks)) for ranks in counts] for _ in range(options.rounds)]
    for ranks, (seconds, value) in zip(counts, map(min, zip(*rounds))):
        print(f"ranks: {ranks}   step: {1000 * seconds:.1f} ms   last loss: {value:.5f}")
        times.append(seconds)
    print(f"speed-up: {times[0] / times[1]:.2f}x")


if __name__ == "__main__":
    os.environ["FNAD_CACHE_DIR"] = ""  # Leave the user's own cache alone.
    main()
