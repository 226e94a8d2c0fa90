"""Packs many arrays into few messages."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from fnad.core.types import DType, RealArray

# Large enough to hide a message's latency, and far below the limit of MPI's 32-bit counts.
BUCKET_BYTES = 32 << 20


def exchanged(
    xp: Any, arrays: Sequence[RealArray], exchange: Callable[[RealArray], None]
) -> list[RealArray]:
    """Copies of `arrays`, once `exchange` has changed each flat bucket of them in place."""
    results: list[RealArray] = [None] * len(arrays)
    for members in _buckets(arrays):
        bucket = xp.concatenate([xp.asarray(arrays[i]).ravel() for i in members])
        length = BUCKET_BYTES // bucket.dtype.itemsize
        for start in range(0, bucket.size, length):  # One array may be larger than a bucket.
            exchange(bucket[start : start + length])
        start = 0
        for i in members:
            results[i] = bucket[start : start + arrays[i].size].reshape(arrays[i].shape)
            start += arrays[i].size
    return results


def _buckets(arrays: Sequence[RealArray]) -> Iterator[list[int]]:
    """The positions of the arrays in each bucket, which all have one dtype."""
    by_dtype: dict[DType, list[int]] = {}
    for i, array in enumerate(arrays):
        by_dtype.setdefault(array.dtype, []).append(i)
    for positions in by_dtype.values():
        members: list[int] = []
        filled = 0
        for i in positions:
            if members and filled + arrays[i].nbytes > BUCKET_BYTES:
                yield members
                members, filled = [], 0
            members.append(i)
            filled += arrays[i].nbytes
        yield members
