"""Builds a stage, the loop nest for one stored array: orders its loops and unrolls tiny ones."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

from fnad.backends.compiler.indices import (
    ZERO,
    Axis,
    Index,
    Position,
    are_fixed,
    extent_values,
    index_of,
    whole,
)
from fnad.backends.compiler.loop_ir import Buffer, Counter, Holds, Load, Store
from fnad.backends.compiler.plan_ir import Step, Target
from fnad.backends.compiler.scalar_ir import Apply, Check, Expr, cost_of, reachable
from fnad.core.primitive import Primitive
from fnad.core.program import Node
from fnad.core.traits import COSTLY
from fnad.core.types import Shape

# Axes this short are unrolled, and a longer one is vectorised in their place.
TINY_AXIS = 4
# Arrays this small are scalar code, which keeps them in registers.
TINY_ARRAY = 8
# The most copies of a body that unrolling makes: enough for a 3x3 matrix on the last axes, or for a
# 3-vector on any other.
_MOST_TRAILING_COPIES, _MOST_OTHER_COPIES = 9, 3

# From a position in the stage's domain to a position in its buffer, and the value for it.
Assignment = Callable[[Position], tuple[Position, Expr]]


@dataclass(eq=False)
class Stage(Step):
    """`stores`, in loops over `axes`. If `in_place`, it changes what its buffer held."""

    axes: tuple[Axis, ...]
    stores: list[Store]
    exprs: list[Expr]
    in_place: bool = False
    # The depths of the loops whose iterations depend on each other.
    sequential: frozenset[int] = frozenset()

    @cached_property
    def cost(self) -> int:
        return cost_of(self.exprs) + len(self.stores)

    @property
    def may_fail(self) -> bool:
        return Check in map(type, self.exprs)

    @cached_property
    def is_costly(self) -> bool:
        return any(isinstance(e, Apply) and e.primitive.cost >= COSTLY for e in self.exprs)

    @cached_property
    def loads(self) -> dict[Buffer, list[Load]]:
        found: dict[Buffer, list[Load]] = {}
        for expr in self.exprs:
            if isinstance(expr, Load):
                found.setdefault(expr.buffer, []).append(expr)
        return found

    def iterations(self, depth: int = 0) -> int:
        """How often the stores run in one iteration of the loops above `depth`."""
        return math.prod(axis.extent for axis in self.axes[depth:])


def stage_of(axes: Sequence[Axis], stores: list[Store], nodes: Sequence[Node] = ()) -> Stage:
    roots = [root for store in stores for root in store.roots()]
    exprs = reachable(roots + extent_values(axis.extent for axis in axes))
    stage = Stage(tuple(axes), stores, exprs, reads=(), writes=[stores[0].buffer], nodes=nodes)
    stage.reads = list(stage.loads)
    return stage


@dataclass
class Request:
    """What a stage must do, over a domain of `shape`."""

    shape: Shape
    buffer: Buffer
    assignment: Assignment
    # The buffer is new, and may be laid out to suit the loops.
    chooses_layout: bool = False
    # The axes that the position does not depend on, and how their values are combined.
    reduced: Shape = ()
    combine: Primitive | None = None
    # If not None, elements are taken in C order, and iterations along these axes are dependent.
    sequential: Shape | None = None


def build_stage(request: Request, target: Target, nodes: Sequence[Node]) -> Stage:
    shape = request.shape
    long = [axis for axis, n in enumerate(shape) if n > 1]
    unrolled = _unrolled_axes(shape, long, only_trailing=request.sequential is not None)
    looped = [axis for axis in long if axis not in unrolled]
    if request.sequential is None and looped and len(long) > 1:
        probe = stage_of((), [Store(request.buffer, *request.assignment(whole(shape)))])
        if collapsed := _collapsed(request, probe, long, nodes):
            return collapsed
        inner = _vector_axis(request, probe, looped, target)
        looped = [*(axis for axis in looped if axis != inner), inner]
    axes = [Axis(depth, shape[axis]) for depth, axis in enumerate(looped)]
    position = [ZERO] * len(shape)
    for axis, counter in zip(looped, axes):
        position[axis] = index_of(counter)
    if request.chooses_layout and looped:
        kept = [axis for axis in range(len(shape)) if axis not in request.reduced]
        by_speed = sorted(kept, key=lambda axis: looped.index(axis) if axis in looped else -1)
        request.buffer.lay_out(map(kept.index, by_speed))
    stage = stage_of(axes, _unrolled_stores(request, position, unrolled, looped), nodes)
    stage.sequential = frozenset(d for d, a in enumerate(looped) if a in (request.sequential or ()))
    return stage


def _unrolled_axes(shape: Shape, long: list[int], *, only_trailing: bool) -> list[int]:
    """The tiny axes, from the last, for as long as the copies of the body stay few."""
    if math.prod(shape) <= TINY_ARRAY:
        return long
    all_tiny = max(shape) <= TINY_AXIS and math.prod(shape) <= TINY_AXIS**2
    unrolled: list[int] = []
    copies, trailing = 1, True
    for axis in reversed(long):
        if all_tiny:
            most = TINY_AXIS**2
        elif trailing:
            most = _MOST_TRAILING_COPIES
        else:
            most = 0 if only_trailing else _MOST_OTHER_COPIES
        if shape[axis] <= TINY_AXIS and copies * shape[axis] <= most:
            unrolled.insert(0, axis)
            copies *= shape[axis]
        else:
            trailing = False
    return unrolled


def _unrolled_stores(
    request: Request, position: list[Index], unrolled: list[int], looped: list[int]
) -> list[Store]:
    pairs = []
    for values in itertools.product(*[range(request.shape[axis]) for axis in unrolled]):
        for axis, number in zip(unrolled, values):
            position[axis] = Index(number)
        pairs.append(request.assignment(tuple(position)))
    if not request.reduced:
        return [Store(request.buffer, *pair, request.combine) for pair in pairs]
    terms: dict[Position, list[Expr]] = {}
    for place, value in pairs:
        terms.setdefault(place, []).append(value)
    combine = request.combine if set(looped) & set(request.reduced) else None
    joiner = request.combine
    assert joiner
    join = lambda a, b: Apply(joiner, a.dtype, a, b)
    return [Store(request.buffer, p, reduce(join, values), combine) for p, values in terms.items()]


def _accesses(probe: Stage, *, with_store: bool) -> list[Index]:
    loads = [buffer.flat(load.position) for buffer, group in probe.loads.items() for load in group]
    return [*loads, probe.stores[0].buffer.flat(probe.stores[0].position)] if with_store else loads


def _depends_on_position(stage: Stage) -> bool:
    irregular = (e for e in stage.exprs if isinstance(e, Load) and (e.guard or e.operands))
    if stage.writes[0].row_lengths or any(irregular):
        return True
    return any(isinstance(e, Holds | Counter) for e in stage.exprs)


def _collapsed(
    request: Request, probe: Stage, long: list[int], nodes: Sequence[Node]
) -> Stage | None:
    """The stage with its short last axes as one long loop, if every access is contiguous there."""
    shape, last = request.shape, long[-1]
    if shape[last] > TINY_ARRAY or not are_fixed(shape) or _depends_on_position(probe):
        return None
    accesses = _accesses(probe, with_store=True)
    outer, extent = long[:-1], shape[last]
    while outer and all(a.scale_of(outer[-1]) == extent * a.scale_of(last) for a in accesses):
        extent *= shape[outer.pop()]
    if extent < 2 * TINY_ARRAY:
        return None
    axes = [Axis(depth, n) for depth, n in enumerate([*(shape[a] for a in outer), extent])]
    counters = dict(zip([*outer, last], map(index_of, axes)))
    position = tuple(counters.get(axis, ZERO) for axis in range(len(shape)))
    combine = request.combine if set(request.reduced) & set(long) or not request.reduced else None
    stage = stage_of(axes, [Store(request.buffer, *request.assignment(position), combine)], nodes)
    if _depends_on_position(stage):
        return None
    for buffer in (*stage.reads, request.buffer):
        buffer.merged = True
    return stage


def _vector_axis(request: Request, probe: Stage, looped: list[int], target: Target) -> int:
    """The axis along which the stage is cheapest to vectorise."""
    lanes = max(target.vector_bytes // request.buffer.dtype.itemsize, 1)
    accesses = _accesses(probe, with_store=not request.chooses_layout)

    def cost_of_access(flat: Index, axis: int) -> int:
        stride = abs(flat.scale_of(axis))
        looked_up = any(lookup.depths >> axis & 1 for lookup in flat.lookups)
        return 2 * lanes if looked_up or stride > TINY_AXIS else stride  # A load and an insert.

    def cost_per_element(axis: int) -> float:
        extent = request.shape[axis]
        per_vector = probe.cost + sum(cost_of_access(flat, axis) for flat in accesses)
        across_lanes = 8 if axis in request.reduced else 0
        total = (math.ceil(extent / lanes) * per_vector + across_lanes) / extent
        # Prefer the last axis: neighbouring stages are likely to use it, and then they can fuse.
        return float(total * (0.6 if axis == looped[-1] else 1))

    return min(reversed(looped), key=cost_per_element)
