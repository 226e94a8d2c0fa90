"""Makes one index into the base out of a path of views, such as `A.T[1:][i][j]`.

Each view on the way would otherwise be written back whole, and have a cotangent of its own size.
That hardly matters once, but in a loop each step would pay for it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from fnad.core.lengths import is_fixed, value_of
from fnad.core.types import INDEX, Shape, broadcast_shapes
from fnad.numpy.handles.layout import dense_strides
from fnad.numpy.handles.view_steps import (
    BasicIndex,
    Broadcast,
    ComplexPart,
    Diagonal,
    Path,
    Reshape,
    RunTimeIndex,
    Take,
    Transpose,
    ViewStep,
    Where,
    Windows,
    index_step,
)
from fnad.primitives.integers import folded, position
from fnad.primitives.logic import cast
from fnad.primitives.regions import Span, as_span, span
from fnad.primitives.shapes import arange, broadcasted, inverse_permutation, reshaped, same_length

# A path that is fixed is composed only for a part this many times smaller than the base. A larger
# part costs about as much as the views do, and may stay slices where the composed one would not.
_LEAST_SHRINKAGE = 8


class _Coordinate(NamedTuple):
    """Where the part's elements are along one axis of an array.

    That is `offset`, plus a multiple of the position along each of the part's axes in `steps`. The
    offset is an integer, or an array that broadcasts against the part.
    """

    offset: Any
    steps: dict[int, int]


def _weighted_sum(terms: Sequence[tuple[_Coordinate, int]], start: Any = 0) -> _Coordinate:
    steps: dict[int, int] = {}
    for (offset, own), weight in terms:
        if type(offset) is not int or offset:
            start = start + (offset if weight == 1 else offset * weight)
        steps |= {axis: steps.get(axis, 0) + step * weight for axis, step in own.items()}
    return _Coordinate(start, steps)


def _positions(coordinate: _Coordinate, part: Shape) -> Any:
    total = coordinate.offset
    for axis, step in coordinate.steps.items():
        along = reshaped(arange(part[axis]), (part[axis], *[1] * (len(part) - 1 - axis)))
        total = total + along * step
    return total


def _groups(source: Shape, target: Shape) -> Iterator[tuple[range, range]]:
    """The shortest runs of axes that hold the same elements before and after a reshape."""
    i = j = 0
    while i < len(source):
        first, start = i, j
        i += 1
        while (old := math.prod(source[first:i])) != (new := math.prod(target[start:j])):
            i, j = (i + 1, j) if old < new else (i, j + 1)
        yield range(first, i), range(start, j)


def _before_reshape(step: Reshape, after: list[_Coordinate], part: Shape) -> list[_Coordinate]:
    found = []
    for old, new in _groups(step.source, step.shape):
        lengths, strides = step.source[old.start : old.stop], step.shape[new.start : new.stop]
        flat = _weighted_sum(list(zip(after[new.start : new.stop], dense_strides(strides, None))))
        if len(old) == 1:
            found.append(flat)
            continue
        positions = _positions(flat, part)
        pairs = zip(dense_strides(lengths, None), lengths)
        found += [_Coordinate(positions // stride % n, {}) for stride, n in pairs]
    return found


def _before(step: ViewStep, after: list[_Coordinate], part: Shape) -> list[_Coordinate]:
    """The part's coordinates in the array that a step starts from, given those in its result."""
    remaining = iter(after)
    match step:
        case BasicIndex(key=key) | RunTimeIndex(key=key):
            found = []
            for item in key:
                if isinstance(item, range | Span):
                    start, _, stride = as_span(item)
                    found.append(_weighted_sum([(next(remaining), stride)], start))
                elif item is None:
                    next(remaining)
                else:
                    found.append(_Coordinate(item, {}))
            return found
        case Transpose(axes=axes):
            return [after[axis] for axis in inverse_permutation(axes)]
        case Reshape():
            return _before_reshape(step, after, part)
        case Broadcast(source=source):
            pairs = zip(source, after[len(after) - len(source) :])
            return [_Coordinate(0, {}) if n == 1 else coordinate for n, coordinate in pairs]
        case Windows(axis=axis):
            return [
                *after[:axis],
                _weighted_sum([(after[axis], 1), (after[-1], 1)]),
                *after[axis + 1 : -1],
            ]
        case Diagonal(offset=offset, axes=axes):
            starts = dict(zip(axes, (max(-offset, 0), max(offset, 0))))
            return [
                _weighted_sum([(after[-1], 1)], starts[axis]) if axis in axes else next(remaining)
                for axis in range(len(after) + 1)
            ]
    assert isinstance(step, Take)
    others = len(step.source) - len(step.axes)
    remaining, arrays = iter(after[len(after) - others :]), dict(zip(step.axes, step.indices))

    def looked_up(axis: int) -> _Coordinate:
        checked = position(arrays[axis], cast(value_of(step.source[axis]), INDEX), axis=axis)
        return _Coordinate(reshaped(checked, checked.shape + (1,) * others), {})

    return [looked_up(a) if a in arrays else next(remaining) for a in range(len(step.source))]


def _added_axes(step: ViewStep) -> list[int]:
    """The axes of a step's result along which the element stays the same."""
    if isinstance(step, BasicIndex | RunTimeIndex):
        kept = [item for item in step.key if item is None or isinstance(item, range | Span)]
        return [axis for axis, item in enumerate(kept) if item is None]
    if isinstance(step, Broadcast):
        source = (1,) * (len(step.shape) - len(step.source)) + step.source
        return [axis for axis, n in enumerate(source) if n == 1]
    return [axis for axis, n in enumerate(step.shape) if n == 1] if type(step) is Reshape else []


def _as_region(coordinates: Sequence[_Coordinate], base: Shape, part: Shape) -> Path | None:
    """The part by slicing the base, if each of its axes runs along one of the base."""
    used = [axis for _, steps in coordinates for axis in steps]
    if any(len(c.steps) > 1 or getattr(c.offset, "shape", ()) for c in coordinates):
        return None
    if sorted(used) != [axis for axis, n in enumerate(part) if n != 1]:
        return None
    region = tuple(
        next(
            (span(folded(offset), part[axis], step) for axis, step in steps.items()), folded(offset)
        )
        for offset, steps in coordinates
    )
    path: list[ViewStep] = [index_step(region, base)]
    if used != sorted(used):
        path.append(Transpose(tuple(map(used.index, sorted(used)))))
    if len(used) < len(part):
        path.append(Reshape(tuple(n for n in part if n != 1), part))
    return tuple(path)


def _as_gather(coordinates: list[_Coordinate], base: Shape, part: Shape, last: ViewStep) -> Path:
    """The part by arrays of positions. The last axes need none if the part has all of them."""
    count, rank = len(base), len(part)
    while count > 1 and rank and coordinates[count - 1].steps == {rank - 1: 1}:
        others = coordinates[: count - 1]
        is_whole = same_length(part[rank - 1], base[count - 1])
        if not is_whole or any(rank - 1 in steps for _, steps in others):
            break
        if any(
            getattr(offset, "shape", ())[rank - 1 - len(part) :][:1] > (1,) for offset, _ in others
        ):
            break
        count, rank = count - 1, rank - 1
    arrays = [cast(_positions(coordinate, part), INDEX) for coordinate in coordinates[:count]]
    arrays = [reshaped(x, x.shape[: max(x.ndim + rank - len(part), 0)]) for x in arrays]
    if broadcast_shapes(*[x.shape for x in arrays]) != part[:rank]:
        arrays[0] = broadcasted(arrays[0], part[:rank])
    mode = last.mode if isinstance(last, Take) else "set"
    return (Take(tuple(arrays), tuple(range(count)), base, mode, distinct=type(last) is not Take),)


def composed(path: Path, base: Shape, part: Shape) -> Path | None:
    """A path to the same elements that indexes only once, or None if `path` is as good.

    `base` and `part` are the shapes that it leads from and to.
    """
    # These act on each element, so they can come last.
    elementwise = tuple(step for step in path if type(step) in (ComplexPart, Where))
    moves = [step for step in path if type(step) not in (ComplexPart, Where)]
    selections = [
        i for i, step in enumerate(path) if isinstance(step, BasicIndex | RunTimeIndex | Take)
    ]
    if (
        not selections
        or selections[-1] == 0
        or 0 in part
        or not base
        or not all(map(_is_composable, moves))
    ):
        return None
    if elementwise and type(path[-1]) is Take and path[-1].mode != "set":
        return None
    is_small = math.prod(part) * _LEAST_SHRINKAGE < math.prod(base)
    if not (is_small or any(step.is_traced for step in moves)):
        return None
    coordinates = [_Coordinate(0, {} if n == 1 else {axis: 1}) for axis, n in enumerate(part)]
    for step in reversed(moves):
        if any(type(coordinates[axis].offset) is not int for axis in _added_axes(step)):
            return None  # The position would go unused, and so unchecked.
        coordinates = _before(step, coordinates, part)
    region = None if type(path[-1]) is Take else _as_region(coordinates, base, part)
    return (region or _as_gather(coordinates, base, part, moves[-1])) + elementwise


def _is_composable(step: ViewStep) -> bool:
    if isinstance(step, Reshape):
        return is_fixed(step.source + step.shape)
    return type(step) in (BasicIndex, RunTimeIndex, Take, Transpose, Broadcast, Windows, Diagonal)
