"""This process's place in its job, and what happens to the job when the process ends."""

from __future__ import annotations

import atexit
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from types import TracebackType
from typing import Any

from fnad.backends.llvm.runtime.system import at_fork
from fnad.backends.mpi import launch
from fnad.backends.mpi.agreement import EXIT, Intent, disagreement
from fnad.backends.mpi.groups import Topology
from fnad.core.errors import DistributedError
from fnad.core.source import at_user_line

# "rank size", by which a rank's children know that the launcher's variables are not theirs.
_MEMBER_VARIABLE = "_FNAD_RANK"
# An abort can overtake the output that the launcher is still passing on.
_SECONDS_FOR_OUTPUT = 0.3

_joining = threading.Lock()
_job: Job | None = None


class Job:
    """The job of a process that runs alone, or is a rank's child and so cannot communicate."""

    def __init__(self, rank: int = 0, size: int = 1) -> None:
        self.rank, self.size = rank, size

    def together(self, intent: Intent) -> AbstractContextManager[Topology]:
        """A block that begins once all ranks have arrived with the same intent. Needs size > 1."""
        raise DistributedError(
            f"This process is a child of rank {self.rank}, and cannot take part in a collective."
            " Hand its results to the rank itself."
        )

    def gather(self, intent: Intent, item: Any) -> list[Any]:
        """Each rank's Python object."""
        if self.size == 1:
            return [item]
        with self.together(intent) as topology:
            return topology.world.gather(item)


class _MpiJob(Job):
    def __init__(self, mpi: Any) -> None:
        self._mpi, self._process, self._lock = mpi, os.getpid(), threading.Lock()
        super().__init__(mpi.COMM_WORLD.rank, mpi.COMM_WORLD.size)
        self._show_exception, sys.excepthook = sys.excepthook, self._abort
        self._world = mpi.COMM_WORLD.Dup()  # Apart from any messages of the user's own.
        self._topology = Topology(mpi, self._world)
        os.environ[_MEMBER_VARIABLE] = f"{self.rank} {self.size}"
        atexit.register(self._leave)
        launch.share_cores()

    @contextmanager
    def together(self, intent: Intent) -> Iterator[Topology]:
        with self._lock:
            if account := disagreement(self._mpi, self._world, intent):
                raise DistributedError(
                    at_user_line(
                        f"The ranks disagree at a collective.\n{account}",
                        "Every rank must make the same calls in the same order, with the same"
                        " structure, shapes and dtypes.",
                    )
                )
            yield self._topology

    def _is_member(self) -> bool:
        return os.getpid() == self._process and not self._mpi.Is_finalized()

    def _abort(
        self, kind: type[BaseException], error: BaseException, trace: TracebackType | None
    ) -> None:
        try:
            self._show_exception(kind, error, trace)
        finally:
            if self._is_member():
                _report(
                    f"fnad: rank {self.rank} of {self.size} raised {kind.__name__},"
                    " so the job is ending."
                )
                time.sleep(_SECONDS_FOR_OUTPUT)
                self._mpi.COMM_WORLD.Abort(1)

    def _leave(self) -> None:
        """Wait for all ranks to exit. One that starts a collective instead then gets an error."""
        while self._is_member() and disagreement(self._mpi, self._world, EXIT):
            pass


def _report(message: str) -> None:
    """Write to stderr in one piece, as other ranks may be writing too, after any pending output."""
    with suppress(OSError, ValueError):
        sys.stdout.flush()
    with suppress(OSError, ValueError):
        sys.stderr.write(f"{message}\n")
        sys.stderr.flush()


def current_job() -> Job:
    """The first call waits for the other ranks, if there are any."""
    global _job
    if _job is None:
        with _joining:
            _job = _job or _join()
    return _job


def _join() -> Job:
    if member := os.environ.get(_MEMBER_VARIABLE):
        return Job(*map(int, member.split()))
    return _MpiJob(launch.start_mpi()) if launch.is_launched() else Job()


def _forget() -> None:
    global _job, _joining
    _job, _joining = None, threading.Lock()


at_fork(after_in_child=_forget)
