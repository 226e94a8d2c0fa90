"""Data parallelism over MPI, with NCCL for GPU arrays.

Start a script with `mpiexec -n 4 python train.py`. Without a launcher it is the only rank.
"""

import contextlib as _contextlib

from fnad.core.errors import DistributedError as _DistributedError
from fnad.distributed._collectives import all_reduce, broadcast, memory_stats, rank, size
from fnad.distributed._training import data_parallel, shard

__all__ = ["all_reduce", "broadcast", "data_parallel", "memory_stats", "rank", "shard", "size"]

# Join the job now, so that a failure from here on ends it. Without MPI, the first use says so.
with _contextlib.suppress(_DistributedError):
    size()
