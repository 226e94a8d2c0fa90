"""`associative_scan`, by Blelloch's algorithm: about 2n operations, in 2 log n rounds."""

from __future__ import annotations

from collections.abc import Callable

import fnad.numpy as np
from fnad.core import trees
from fnad.core.errors import ArgumentError, ShapeError
from fnad.core.trees import Tree
from fnad.numpy.handles.convert import ArrayLike
from fnad.transforms.boundary import require_arrays, require_callable
from fnad.transforms.frontend.runtime.calls import invoke
from fnad.transforms.frontend.runtime.operands import see_all
from fnad.transforms.tracebacks import entry_point

# The leaves of a pytree, each with the scanned axis first.
Leaves = list[ArrayLike]


def _rows(leaves: Leaves, start: int | None, stop: int | None, step: int = 1) -> Leaves:
    return [x[start:stop:step] for x in leaves]


def _interleaved(evens: ArrayLike, odds: ArrayLike) -> ArrayLike:
    count = len(odds)
    pairs = np.stack([evens[:count], odds], axis=1).reshape(2 * count, *odds.shape[1:])
    return np.concatenate([pairs, evens[count:]])


def _prefixes(combine: Callable[[Leaves, Leaves], Leaves], leaves: Leaves) -> Leaves:
    if (length := len(leaves[0])) < 2:
        return [x.copy() for x in leaves]
    # The prefixes of adjacent pairs are those at the odd positions, and each even one is a step on.
    odds = _prefixes(combine, combine(_rows(leaves, 0, -1, 2), _rows(leaves, 1, None, 2)))
    evens = _rows(leaves, 0, 1)
    if length > 2:
        later = combine(_rows(odds, 0, (length - 1) // 2), _rows(leaves, 2, None, 2))
        evens = [np.concatenate(parts) for parts in zip(evens, later)]
    return list(map(_interleaved, evens, odds))


@entry_point
def associative_scan(
    fn: Callable[[Tree, Tree], Tree], elems: Tree, reverse: bool = False, axis: int = 0
) -> Tree:
    """`a, fn(a, b), fn(fn(a, b), c), ...` along `axis` of a pytree, for an associative `fn`.

    `fn` is given many pairs at once, along that axis. With `reverse` the scan starts from the end.
    The rounds suit a GPU, while on a CPU `scan` does half the work.
    """
    require_callable(fn, "associative_scan")
    given, structure = trees.flatten_in_order(elems)
    require_arrays(given, structure, "elems", "associative_scan needs arrays")
    direction = -1 if reverse else 1
    leaves = [np.moveaxis(x, axis, 0)[::direction] for x in given]
    if len(lengths := {len(x) for x in leaves}) != 1:
        raise ShapeError(f"associative_scan needs axes of one length, but got {sorted(lengths)}.")

    def as_tree(rows: Leaves) -> Tree:
        return structure.unflatten(np.moveaxis(x, 0, axis) for x in rows)

    def combine(first: Leaves, second: Leaves) -> Leaves:
        # These are copies, or a function that writes to an argument would spoil later rounds.
        arguments = (as_tree([x.copy() for x in rows]) for rows in (first, second))
        result = see_all(invoke(fn, *arguments))
        try:
            found: Leaves = structure.flatten_up_to(result)
        except ValueError as error:
            raise ArgumentError(
                f"associative_scan needs a function that returns a pytree like elems: {error}"
            ) from None
        return [np.moveaxis(x, axis, 0) for x in found]

    return as_tree(_rows(_prefixes(combine, leaves), None, None, direction))
