"""Sets of inputs, kept as unions of other sets, so that making one never costs its size."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

# An array of integers, each of which names a set.
Names: TypeAlias = "np.ndarray[Any, Any]"
EMPTY = 0


class Unions:
    """The sets 1 to `n_inputs` each hold one input. Every later one is a union of earlier ones."""

    def __init__(self, n_inputs: int) -> None:
        self.n_inputs, self._count = n_inputs, n_inputs + 1
        self._unions: list[Names] = []
        self._members: list[Names] = []

    def new(self, count: int, unions: Names, members: Names) -> Names:
        """`count` new sets. The one numbered `unions[k]` among them includes `members[k]`."""
        first, self._count = self._count, self._count + count
        self._unions.append(unions.ravel() + first)
        self._members.append(members.flatten())
        return np.arange(first, self._count)

    def along(self, names: Names, axes: Sequence[int]) -> Names:
        """The unions over some axes, which keep the length 1."""
        shape = tuple(1 if axis in axes else n for axis, n in enumerate(names.shape))
        places = np.arange(np.prod(shape, dtype=int)).reshape(shape)
        return self.new(places.size, np.broadcast_to(places, names.shape), names).reshape(shape)

    def of_all(self, arrays: Sequence[Names]) -> Names:
        """One set, with all that any element of these has."""
        members = np.concatenate([np.empty(0, int), *(names[names != EMPTY] for names in arrays)])
        if not members.size:
            return np.array(EMPTY)
        return self.new(1, np.zeros_like(members), members).reshape(())

    def elementwise(self, arrays: Sequence[Names], shape: tuple[int, ...]) -> Names:
        present = [np.broadcast_to(names, shape) for names in arrays if names.any()]
        if len(present) < 2:
            return present[0].copy() if present else np.broadcast_to(EMPTY, shape)
        return self.along(np.stack(present), [0]).reshape(shape)

    def as_matrix(self, names: Names) -> sparse.csr_array:
        """A boolean row for each of the sets, with a column for each input."""
        unions, members = (
            np.concatenate([np.empty(0, int), *x]) for x in (self._unions, self._members)
        )
        parts = _incidence(unions, members, (self._count, self._count))
        pending = _incidence(np.arange(names.size), names.ravel(), (names.size, self._count))
        found = pending[:, 1 : self.n_inputs + 1]
        while (pending := pending @ parts).nnz:
            found = found + pending[:, 1 : self.n_inputs + 1]
        found.sort_indices()
        return found


def _incidence(rows: Names, names: Names, shape: tuple[int, int]) -> sparse.csr_array:
    kept = names != EMPTY
    return sparse.csr_array((kept[kept], (rows[kept], names[kept])), shape=shape)
