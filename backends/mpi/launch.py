"""Finds out whether this process is a rank of a job, and starts MPI if so."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from fnad.backends.llvm.runtime.cores import thread_count
from fnad.core.errors import DistributedError, InvalidValueError

# MPICH, Intel MPI and Slurm's PMI-2 set the first, and Open MPI the second.
_SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE")
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
_STARTUP_SECONDS = 60
# Ends its parent unless its input is closed in time. It is no thread, as MPI holds the GIL.
_WATCHDOG = """
import os, sys, threading
seconds, message, parent = sys.argv[1:]
def end():
    print(message, file=sys.stderr, flush=True)
    os.kill(int(parent), 9)
timer = threading.Timer(int(seconds), end)
timer.start()
sys.stdin.read()
timer.cancel()
"""


def announced_size() -> int | None:
    """How many ranks the launcher says that it started."""
    sizes = (os.environ.get(name, "") for name in _SIZE_VARIABLES)
    return next((int(size) for size in sizes if size.isdecimal()), None)


def is_launched() -> bool:
    """Whether there may be other ranks. PMIx does not say how many."""
    size = announced_size()
    return "PMIX_RANK" in os.environ if size is None else size > 1


def start_mpi() -> Any:
    """The module `mpi4py.MPI`, initialised."""
    try:
        import mpi4py

        mpi4py.rc.initialize, mpi4py.rc.finalize = False, True
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:  # The latter if it finds no MPI library.
        raise DistributedError(
            f"This process is one rank of several, but MPI is not available ({error})."
            ' Install it with: pip install "fnad[mpi]"'
        ) from None
    if not MPI.Is_initialized():
        with _time_limit():
            MPI.Init_thread(MPI.THREAD_SERIALIZED)
    if announced_size() not in (None, MPI.COMM_WORLD.size):
        raise DistributedError(
            f"The launcher started {announced_size()} ranks, but MPI sees {MPI.COMM_WORLD.size}:"
            " they come from different installations. Use the mpiexec of mpi4py's own MPI."
        )
    return MPI


@contextmanager
def _time_limit() -> Iterator[None]:
    """MPI would wait for ever for a rank that ended before it had joined."""
    seconds = os.environ.get("FNAD_STARTUP_SECONDS", str(_STARTUP_SECONDS))
    if not (seconds.isdecimal() and int(seconds)):
        raise InvalidValueError(f"FNAD_STARTUP_SECONDS={seconds!r} is not a whole number above 0.")
    message = (
        f"fnad: not all ranks joined within {seconds} s, so the job is ending. One may have failed"
        " before it imported fnad.distributed. If not, raise FNAD_STARTUP_SECONDS."
    )
    command = [sys.executable, "-I", "-S", "-c", _WATCHDOG, seconds, message, str(os.getpid())]
    with subprocess.Popen(command, stdin=subprocess.PIPE):
        yield


def share_cores() -> None:
    """Keep BLAS to this rank's share of the host's cores, unless the user has set a number."""
    if any(name in os.environ for name in _THREAD_VARIABLES):
        return
    # The variables are for libraries that are not loaded yet, such as SciPy's.
    os.environ.update(dict.fromkeys(_THREAD_VARIABLES, str(thread_count())))
    with suppress(ImportError):  # mpi4py was installed by itself.
        import threadpoolctl

        threadpoolctl.threadpool_limits(thread_count())
