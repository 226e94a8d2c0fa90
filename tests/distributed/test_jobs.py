"""Jobs of several ranks, started by the real mpiexec."""

import functools
import re

import numpy as np
import pytest

from tests.distributed.checks import CHECKS
from tests.distributed.jobs import ROOT, mpiexec, output_of, python

pytestmark = pytest.mark.mpi

# MPICH then treats the ranks as if they were on two hosts.
TWO_HOSTS = {"MPIR_CVAR_NUM_CLIQUES": "2"}
PREAMBLE = "import os, sys, time, numpy as np, fnad\nfrom fnad.distributed import *\n"


@functools.cache
def checked(ranks):
    return mpiexec(ranks, "-m", "tests.distributed.checks", **(TWO_HOSTS if ranks == 4 else {}))


@pytest.mark.parametrize("name", CHECKS)
@pytest.mark.parametrize("ranks", [2, 4])
def test_what_holds_on_any_number_of_ranks(ranks, name):
    job = checked(ranks)
    assert f"{name} holds on {ranks} ranks" in job.stdout, job.stderr


def test_the_example_matches_a_single_process():
    example = ROOT / "examples/data_parallel.py"
    alone, together = output_of(python(example)), output_of(mpiexec(2, example))
    assert together.startswith("ranks: 2")
    figures = [list(map(float, re.findall(r"\d\.\d+", text))) for text in (alone, together)]
    assert len(figures[0]) == 4
    np.testing.assert_allclose(*figures, rtol=1e-6)


def test_the_benchmark_runs():
    text = output_of(python(ROOT / "benchmarks/scaling.py", "--batch-size=64", "--steps=2"))
    alone, together = map(float, re.findall(r"last loss: (\S+)", text))
    assert together == pytest.approx(alone, rel=1e-4)
    assert re.search(r"speed-up: \d+\.\d\dx", text)


FAULTS = {
    "a rank raises": (
        "if rank() == 1: raise KeyError('lost')\nall_reduce(1.0)",
        ["KeyError: 'lost'", "rank 1 of 2 raised KeyError"],
    ),
    "a rank raises while the other is busy": (
        "if rank() == 0: raise KeyError\ntime.sleep(1000)",
        ["rank 0 of 2 raised KeyError"],
    ),
    "a rank exits": (
        "if rank() == 1: sys.exit(0)\nall_reduce(1.0)",
        ["rank 1: has reached the end of its program"],
    ),
    "a rank is killed": (
        "if rank() == 1: os.kill(os.getpid(), 9)\nall_reduce(1.0)",
        ["BAD TERMINATION"],
    ),
    "shapes differ under jit": (
        "fnad.jit(all_reduce)({'b': 1.0, 'w': np.ones(2 + rank())})",
        ["rank 0: gives ['w'] as float64[2]", "rank 1: gives ['w'] as float64[3]"],
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_ends_the_job(name):
    code, messages = FAULTS[name]
    job = mpiexec(2, "-c", PREAMBLE + code)
    assert job.returncode != 0
    for message in messages:
        assert message in job.stdout + job.stderr


def test_a_rank_that_never_joins_ends_the_job():
    code = "import os\nassert os.environ['PMI_RANK'] == '0'\nimport fnad.distributed"
    job = mpiexec(2, "-c", code, FNAD_STARTUP_SECONDS="1")
    assert job.returncode != 0
    assert "not all ranks joined within 1 s" in job.stderr


def test_every_rank_hears_of_a_disagreement_and_can_go_on():
    code = """
import pytest
odd = rank() == 2
for call, message in [
    (lambda: all_reduce(np.ones(2, "f" if odd else "d")), r"rank 2: gives an array as float32"),
    (lambda: all_reduce(np.ones((2, 3) if odd else (3, 2))), r"rank 0, rank 1: .*\\[3,2\\]"),
    (lambda: all_reduce({"b" if odd else "a": 1.0}), r"rank 2: gives \\['b'\\]"),
    (lambda: all_reduce([1.0] * (2 - odd)), "rank 2: has no more arrays"),
    (lambda: all_reduce(1.0, "mean" if odd else "sum"), "rank 2: is in all_reduce.op='mean'"),
    (lambda: fnad.grad(lambda w: [all_reduce(w), all_reduce(w)][odd])(1.0), "rank 2: .*call 2"),
    (lambda: broadcast(1.0, int(odd)), "rank 2: is in broadcast.root=1"),
]:
    with pytest.raises(fnad.errors.DistributedError, match=message):
        call()
print(all_reduce(1), end="")
"""
    assert output_of(mpiexec(3, "-c", PREAMBLE + code)) == "333"


def test_children_know_their_rank_but_stay_out_of_the_job(tmp_path):
    code = """
import multiprocessing, pytest
if __name__ == "__main__":
    for method in ("fork", "spawn"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            assert (pool.apply(rank), pool.apply(size)) == (rank(), 2)
            with pytest.raises(fnad.errors.DistributedError, match=f"child of rank {rank()}"):
                pool.apply(all_reduce, [1.0])
    print(all_reduce(1), end="")
"""
    (tmp_path / "parent.py").write_text(PREAMBLE + code)
    assert output_of(mpiexec(2, tmp_path / "parent.py")) == "22"


def test_ranks_share_the_cores(monkeypatch):
    for name in ("FNAD", "OMP", "OPENBLAS", "MKL"):
        monkeypatch.delenv(f"{name}_NUM_THREADS", raising=False)
    code = """
import scipy.linalg, threadpoolctl
from fnad.backends.llvm.runtime.cores import thread_count
counts = {pool["num_threads"] for pool in threadpoolctl.threadpool_info()}
assert counts == {thread_count()}, counts
assert thread_count() <= max(1, os.cpu_count() // 2)
"""
    output_of(mpiexec(2, "-c", PREAMBLE + code))


def test_gpu_arrays_go_through_nccl():
    job = mpiexec(4, "-m", "tests.distributed.standin_nccl", **TWO_HOSTS)
    assert output_of(job) == "done"
