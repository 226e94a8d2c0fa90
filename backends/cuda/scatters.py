"""Rewrites a long scatter, whose writes are in order, as loops that run in any order."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from fnad.backends.compiler.indices import Axis, index_of
from fnad.backends.compiler.loop_ir import Buffer, Counter, ForLoop, Load, Store, stores_in
from fnad.backends.compiler.scalar_ir import Apply, Expr, Literal
from fnad.core.casting import convert
from fnad.core.types import BOOL, INDEX
from fnad.primitives.arithmetic import maximum
from fnad.primitives.logic import equal

Body = list[ForLoop | Store]

# Up to this many indices, one thread for each column takes them in order, as NumPy does.
_MOST_IN_ORDER = 64
_TURN = np.dtype(np.int32)


class AtomicStore(Store):
    """A store that combines, into a place that other threads may be changing."""


@dataclass(eq=False, kw_only=True)
class ConditionalStore(Store):
    """A store that is made only where `condition` holds."""

    condition: Expr

    def roots(self) -> list[Expr]:
        return [self.condition, *super().roots()]


def in_any_order(body: Body, scratch: Callable[[Buffer], Buffer]) -> list[Body]:
    """Bodies that do the work of `body` when launched in turn. `scratch` places a new buffer."""
    stores, paths = zip(*stores_in(body))
    first, loops = stores[0], paths[0]
    ordered = [loop.axis for loop in loops if loop.sequential]
    is_scatter = ordered and loops[0].sequential and any(i.lookups for i in first.position)
    if not (is_scatter and _MOST_IN_ORDER < math.prod(axis.extent for axis in ordered) < 2**31):
        return [body]
    if not first.combine:
        rounds = _last_write_wins(stores, ordered, scratch)
    elif first.buffer.dtype.itemsize in (4, 8):
        rounds = [[AtomicStore(s.buffer, s.position, s.value, s.combine) for s in stores]]
    else:
        return [body]
    for loop in reversed(loops):
        rounds = [[ForLoop(loop.axis, inner)] for inner in rounds]
    return rounds


def _last_write_wins(
    stores: Sequence[Store], ordered: Sequence[Axis], scratch: Callable[[Buffer], Buffer]
) -> list[Body]:
    """Three rounds: reset a table, record in it each place's last writer, and let only that write.

    A write's turn is its number in the order of the loops.
    """
    target = stores[0].buffer
    last = scratch(Buffer(target.shape, _TURN))
    last.strides = target.strides
    iterations = Buffer(tuple(axis.extent for axis in ordered), INDEX)
    turn = Apply(convert, _TURN, Counter(iterations.flat(tuple(map(index_of, ordered)))))

    def if_last(store: Store) -> Store:
        is_last = Apply(equal, BOOL, Load(last, store.position), turn)
        return ConditionalStore(target, store.position, store.value, condition=is_last)

    return [
        [Store(last, store.position, Literal(_TURN.type(0))) for store in stores],
        [AtomicStore(last, store.position, turn, maximum) for store in stores],
        list(map(if_last, stores)),
    ]
