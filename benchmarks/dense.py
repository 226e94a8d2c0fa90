"""Time the unmodified kernels of `dense_kernels.py` under `jit`, beside NumPy, Numba and JAX.

    python dense.py [--only NAME,...] [--libraries fnad,numpy,...] [--rounds N]

Each library has a process of its own, and they take turns. Every call gets fresh arguments, which
are made outside the timing. A ratio is the best peer's time over fnad's: above 1, fnad is faster.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
import warnings

import numpy as np
from compare import agree, fingerprint
from dense_kernels import KERNELS


def runner(library, kernel):
    """How to make a fresh argument, and a function that gives all the arguments after the run."""
    if library == "jax":
        import dense_kernels_jax
        import jax

        jax.config.update("jax_enable_x64", True)
        everything = range(kernel.__code__.co_argcount)
        compiled = jax.jit(getattr(dense_kernels_jax, kernel.__name__), donate_argnums=everything)
        fresh = lambda x: jax.numpy.array(x).block_until_ready()
        return fresh, lambda *arguments: jax.block_until_ready(compiled(*arguments))
    if library == "numba":
        import numba

        warnings.simplefilter("ignore", numba.NumbaPerformanceWarning)
        kernel = numba.njit(kernel)
    elif library == "fnad":
        import fnad

        kernel = fnad.jit(kernel)
    return np.copy, lambda *arguments: kernel(*arguments) or arguments


def measure(library, names):
    for name in names:
        kernel, make_arguments = KERNELS[name]
        (fresh, run), originals = runner(library, kernel), make_arguments()
        times, end = [], float("inf")
        while len(times) < 4 or time.perf_counter() < end:
            arguments = list(map(fresh, originals))
            start = time.perf_counter()
            result = run(*arguments)
            times.append(time.perf_counter() - start)
            end = min(end, time.perf_counter() + 0.25)
        row = {"name": name, "run": statistics.median(times[1:]), "value": fingerprint(result)}
        print(json.dumps(row), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default=",".join(KERNELS))
    parser.add_argument("--libraries", default="fnad,numpy,numba,jax")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    options = parser.parse_args()
    names, libraries = options.only.split(","), options.libraries.split(",")
    if options.worker:
        return measure(options.worker, names)
    env = {k: v for k, v in os.environ.items() if not k.startswith("OPENBLAS_")}
    env["FNAD_CACHE_DIR"] = ""
    times, values = {name: {} for name in names}, {}
    for library in libraries * options.rounds:
        command = [sys.executable, __file__, "--only", options.only, "--worker", library]
        for row in map(json.loads, subprocess.check_output(command, env=env).splitlines()):
            best = times[row["name"]]
            best[library] = min(row["run"], best.get(library, row["run"]))
            if not agree(row["value"], values.setdefault(row["name"], row["value"])):
                sys.exit(f"{row['name']}: {library} disagrees with {libraries[0]}")
    for name, best in times.items():
        cells = [f"{library} {seconds * 1e3:8.2f} ms" for library, seconds in best.items()]
        peers = [seconds for library, seconds in best.items() if library != "fnad"]
        ratio = [f"ratio {min(peers) / best['fnad']:.2f}"] if peers and "fnad" in best else []
        print(f"{name:24}", " | ".join(cells + ratio))


if __name__ == "__main__":
    main()
