"""A script that is not started by a launcher is the only rank, whether or not MPI is installed."""

import pickle

import numpy as np
import pytest

import fnad
from fnad.backends.mpi import buckets, groups
from fnad.backends.mpi.agreement import account
from fnad.distributed import all_reduce, broadcast, data_parallel, shard
from fnad.transforms.collectives import STRATEGIES
from tests.distributed import checks
from tests.distributed.jobs import ROOT, output_of, python

WITHOUT_MPI4PY = "import sys; sys.modules['mpi4py'] = None\n"
USE = "from fnad import distributed as d; print(d.rank(), d.size(), d.all_reduce(2.5))"


@pytest.mark.parametrize("name", checks.CHECKS)
def test_what_holds_on_any_number_of_ranks(name):
    checks.CHECKS[name]()


def test_it_needs_no_mpi4py():
    assert output_of(python("-c", WITHOUT_MPI4PY + USE)) == "0 1 2.5\n"


def test_it_does_not_start_mpi():
    code = (
        f"import sys\n{USE}\nprint('mpi4py' in sys.modules, sys.excepthook is sys.__excepthook__)"
    )
    assert output_of(python("-c", code)) == "0 1 2.5\nFalse True\n"


def test_one_of_several_ranks_does_not_pass_for_the_only_one():
    job = python("-c", WITHOUT_MPI4PY + USE, PMI_SIZE="2")
    assert "DistributedError" in job.stderr
    assert 'pip install "fnad[mpi]"' in job.stderr


def test_the_example_learns():
    assert output_of(python(ROOT / "examples/data_parallel.py")).endswith("accuracy: 1.00\n")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: all_reduce(x, "min"), "op must be one of"),
        (lambda x: all_reduce(x, strategy="ring"), "strategy must be one of"),
        (lambda x: all_reduce(x * 1j, "max"), "needs real numbers"),
        (lambda x: all_reduce({"a": x, "b": "text"}), r"\['b'\] is a str"),
        (lambda x: broadcast(x, root=1), "from 0 to 0, but is 1"),
        (lambda x: shard((x, x[1:])), r"one length along axis 0, but got \[2, 3\]"),
        (lambda x: shard((x, 1.0)), r"\[1\] has no such axis"),
        (lambda x: data_parallel(np.mean, strategy="ring"), "strategy must be one of"),
        (lambda x: data_parallel(np.mean)(x), "hold no array.*batch_argnums"),
        (lambda x: data_parallel(max)(x, x, x[1:]), r"lengths \[2, 3\].*batch_argnums"),
        (lambda x: data_parallel(np.mean, batch_argnums=1)(x), "batch_argnums is 1"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(fnad.errors.FnadError, match=message):
        call(np.arange(3.0))


def test_data_parallel_can_be_pickled():
    mean = pickle.loads(pickle.dumps(data_parallel(np.mean, batch_argnums=0)))
    assert mean(np.arange(4.0)) == 1.5


def test_every_strategy_is_implemented():
    assert tuple(groups.STRATEGIES) == STRATEGIES


def test_small_leaves_share_a_message_and_a_large_one_is_split(monkeypatch):
    monkeypatch.setattr(buckets, "BUCKET_BYTES", 64)
    arrays = [np.ones(3), np.ones(2, np.float32), np.ones((2, 2)), np.ones(20), np.ones(1, "f")]
    sent = []
    buckets.exchanged(np, arrays, lambda bucket: sent.append((bucket.dtype.char, bucket.size)))
    assert sent == [("d", 7), ("d", 8), ("d", 8), ("d", 4), ("f", 3)]


def test_the_account_of_a_large_job_is_short():
    lines = account([("sums", "a")] * 70 + [("sums",)] + [("sums", "a")] * 29).splitlines()
    assert lines[0].endswith("rank 7 and 91 more: a")
    assert lines[1:] == ["  rank 70: has no more arrays"]
