"""Groups the columns of a sparse matrix so that those of one colour share no row.

One product with the sum of their unit vectors then gives all their entries apart.
"""

from __future__ import annotations

import itertools

import numpy as np
from scipy import sparse

from fnad.core.types import RealArray


def column_colours(pattern: sparse.csr_array) -> RealArray:
    """For each column in turn, the lowest colour that none of its rows has yet."""
    by_column = pattern.tocsc()
    indices = by_column.indices.tolist()
    # Bit k of a row's integer says that a column of colour k has an entry in it.
    taken, colours = [0] * pattern.shape[0], []
    for start, stop in itertools.pairwise(by_column.indptr.tolist()):
        rows, barred = indices[start:stop], 0
        for row in rows:
            barred |= taken[row]
        lowest_free = ~barred & (barred + 1)
        for row in rows:
            taken[row] |= lowest_free
        colours.append(lowest_free.bit_length() - 1)
    return np.array(colours, int)


def long_rows(pattern: sparse.csr_array) -> RealArray:
    """Which rows are better found by reverse mode. One full row would give each column a colour.

    The other rows need at least as many colours as the longest has entries, and these at least as
    many as meet in one column. The choice makes the sum of the two least.
    """
    lengths = np.diff(pattern.indptr)

    def fewest_passes(is_long: RealArray) -> int:
        meeting = np.bincount(pattern.indices[np.repeat(is_long, lengths)])
        return int(lengths[~is_long].max(initial=0) + meeting.max(initial=0))

    longest = int(lengths.max(initial=0))
    limits = [longest >> k for k in range(longest.bit_length() + 1)]
    return min((lengths > limit for limit in limits), key=fewest_passes)
