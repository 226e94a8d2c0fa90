"""The part of a loop that is away from every edge, where shifts and pads need no guards."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from fnad.backends.compiler.indices import Guard, Index, are_fixed, scaled
from fnad.backends.compiler.loop_ir import ForLoop, Holds, Load
from fnad.backends.compiler.scalar_ir import Expr

# A condition marks an edge if it has the same outcome in all but this share of the iterations.
_EDGE = 0.15
_FEWEST_VECTORS = 4


@dataclass
class Interior:
    """The iterations from `start` to `stop`, in which the guards have known `outcomes`.

    That is true only in those iterations of the outer loops where `rows` holds.
    """

    start: int
    stop: int
    rows: Guard
    outcomes: dict[Index, bool]


def interior_of(loop: ForLoop, exprs: Iterable[Expr], lanes: int) -> Interior | None:
    """The interior of an innermost loop in whole vectors, if it is worth code of its own."""
    if not are_fixed([loop.axis.extent]):
        return None
    interior = Interior(0, loop.axis.extent, (), {})
    guards = (expr.guard for expr in exprs if isinstance(expr, Holds | Load))
    for condition in dict.fromkeys(condition for guard in guards for condition in guard):
        low, high = condition.bounds()
        failing = -low / (high - low + 1)
        if len(condition.terms) != 1 or condition.lookups or _EDGE < failing < 1 - _EDGE:
            continue
        outcome = interior.outcomes[condition] = failing <= _EDGE
        usual = condition if outcome else scaled(condition, -1, -1)
        ((axis, scale),) = usual.terms
        if axis != loop.axis:
            interior.rows += (usual,)
        elif scale > 0:
            interior.start = max(interior.start, -(usual.offset // scale))
        else:
            interior.stop = min(interior.stop, usual.offset // -scale + 1)
    interior.start += -interior.start % lanes
    interior.stop -= interior.stop % lanes
    is_long = interior.stop - interior.start >= _FEWEST_VECTORS * lanes
    return interior if interior.outcomes and is_long else None
