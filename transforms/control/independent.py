"""Turns a loop whose steps are independent into operations on whole arrays.

Steps are independent if they only write to their own elements of the carries, and read none that
another step writes. The body is then its own `vmap` over the index, in which an element at a
position that moves with the index becomes a slice. That gives vectors, threads and GPU kernels, and
is done before differentiation, so that the gradient has them too.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from fnad.core.affine import Affine, Unknown
from fnad.core.lengths import is_fixed, values_of, without_values
from fnad.core.program import Node, Program, Var, replay, split, without_dead_code
from fnad.core.staging import form_of
from fnad.core.types import INDEX, Value, is_integer_scalar
from fnad.primitives.control import Loop
from fnad.primitives.in_place import chain_to
from fnad.primitives.integers import as_length, folded, greatest
from fnad.primitives.logic import cast
from fnad.primitives.regions import (
    Region,
    dynamic_index,
    dynamic_update,
    put_region,
    region_from,
    span,
    take_region,
)
from fnad.primitives.shapes import copy, iota, move_axis, replaced, reshaped, with_example_rank
from fnad.primitives.slicing import index
from fnad.transforms.batching.trace import BatchTrace, BatchTracer

# The values of all steps together may be this many times as large as the largest operand.
_MOST_GROWTH = 4


class _Reach(NamedTuple):
    """The least and the greatest position that one step touches along an axis."""

    first: Affine
    last: Affine


class _Analysis:
    """What depends on the index of a loop, and whether its steps are independent."""

    def __init__(self, it: Loop) -> None:
        self._it, index = it, it.body.inputs[0]
        (self._index,) = index.form.terms
        self.varying: set[Var] = {index}
        # Unknowns that are the same in every step. Any other but the index makes a form irregular.
        self._steady = {
            u for var in it.body.inputs[1:] if is_integer_scalar(var.type) for u in var.form.terms
        }
        for node in it.body.nodes:
            if node.primitive is not dynamic_update and not self.varying.isdisjoint(node.inputs):
                self.varying.update(node.outputs)
            elif node.primitive is not dynamic_update:
                self._steady.update(
                    *[v.form.terms for v in node.outputs if is_integer_scalar(v.type)]
                )

    def stride(self, form: Affine) -> int | None:
        """How far a position moves in each step, if that is regular."""
        others: set[Unknown] = form.terms.keys() - {self._index}
        return form.terms.get(self._index, 0) if others <= self._steady else None

    def moving_axis(self, node: Node) -> int | None:
        """Of a region: the one axis on which it moves regularly, by picking a position there."""
        moving = [axis for axis, var in enumerate(_starts(node)) if var in self.varying]
        if len(moving) != 1 or node.params["steps"][moving[0]] is not None:
            return None
        return moving[0] if self.stride(_starts(node)[moving[0]].form) else None

    def is_independent(self) -> bool:
        body = self._it.body
        if body.has_effects or any(True for node in body.nodes for _ in node.subprograms()):
            return False
        written = 0
        for operand, result in self._it.carry_positions():
            chain = chain_to(body, result)
            if chain is None or chain.origin != operand:
                return False
            links = [link.node for link in chain.links]
            if links and not self._is_written_independently(body.inputs[operand], links):
                return False
            written += sum(node.primitive is dynamic_update for node in links)
        return 0 < written == sum(node.primitive is dynamic_update for node in body.nodes)

    def _is_written_independently(self, array: Var, links: Sequence[Node]) -> bool:
        writes = [node for node in links if node.primitive is not copy]
        if any(n.primitive is not dynamic_update or self.moving_axis(n) is None for n in writes):
            return False
        versions = {array, *(node.outputs[0] for node in links)}
        users = [node for node in self._it.body.nodes if not versions.isdisjoint(node.inputs)]
        reads = [node for node in users if node not in links]
        if any(node.primitive not in (index, dynamic_index) for node in reads):
            return False
        if sum(var in versions for var in self._it.body.outputs) > 1:
            return False
        if not all(versions.isdisjoint(node.inputs[1:]) for node in links):
            return False
        return all(
            any(map(self._kept_apart, _reaches(write), _reaches(other)))
            for write in writes
            for other in (*writes, *reads)
        )

    def _kept_apart(self, written: _Reach | None, other: _Reach | None) -> bool:
        """Whether this axis alone shows that no step touches what another step writes."""
        if written is None or other is None:
            return False
        if written.last.high < other.first.low or other.last.high < written.first.low:
            return True
        stride = self.stride(written.first)
        if stride is None or stride != self.stride(other.first):
            return False
        if stride == 0:
            return (written.last - other.first).high < 0 or (other.last - written.first).high < 0
        gap = (other.first - written.first).constant
        return other.first == other.last and gap is not None and (gap == 0 or gap % stride != 0)


def _starts(node: Node) -> Sequence[Var]:
    first = 2 if node.primitive is dynamic_update else 1
    return node.inputs[first : first + len(node.params["steps"])]


def _reaches(node: Node) -> list[_Reach | None]:
    """For each axis of the array that a node reads or writes a region of."""
    if node.primitive is index:
        spans = [
            range(i, i + 1) if type(i) is int else i for i in node.params["key"] if i is not None
        ]
        return [
            _Reach(Affine(min(s[0], s[-1])), Affine(max(s[0], s[-1]))) if s else None for s in spans
        ]
    lengths, reaches = iter(node.params["shape"]), list[_Reach | None]()
    for start, step in zip(_starts(node), node.params["steps"]):
        length = 1 if step is None else next(lengths)
        ends = [start.form, start.form + (length - 1) * (step or 1)] if is_fixed([length]) else None
        reaches.append((ends and _Reach(*ends[:: 1 if (step or 1) > 0 else -1])) or None)
    return reaches


def _fits(it: Loop, varying: set[Var], count: Affine) -> bool:
    """Whether doing all steps at once takes little memory, and raises only if the loop would."""
    sizes = [var.type.size for var in it.body.inputs if is_fixed(var.type.shape)]
    for node in it.body.nodes:
        is_region = node.primitive in (dynamic_index, dynamic_update)
        is_varying = not varying.isdisjoint(node.inputs)
        if count.low <= 0 and node.may_raise and not (is_region or is_varying):
            return False
        if is_varying and not node.has_fixed_shapes:
            return False
        results = (var.type.size for var in node.outputs if var in varying)
        if max(results, default=0) * count.high > _MOST_GROWTH * max(sizes):
            return False
    return True


def at_once(it: Loop, args: Sequence[Value]) -> list[Value] | None:
    """The last carries of a loop that has no rows, or None if its steps must run in turn."""
    analysis = _Analysis(it)
    if not (analysis.is_independent() and _fits(it, analysis.varying, form_of(args[0]))):
        return None
    body, count = it.body, as_length(greatest(folded(args[0]), 0))
    axes = {
        node: axis
        for node in body.nodes
        if node.primitive in (dynamic_index, dynamic_update)
        and (axis := analysis.moving_axis(node)) is not None
    }
    moving = [_starts(node)[axis] for node, axis in axes.items()]
    firsts = without_dead_code(Program(body.inputs, body.nodes, moving))(cast(0, INDEX), *args[1:])
    spans = {
        node: span(folded(first), count, analysis.stride(var.form) or 0)
        for node, var, first in zip(axes, moving, firsts)
    }
    indices = iota(*values_of([count]), shape=without_values([count]))
    with BatchTrace("a loop") as trace:

        def visit(node: Node, operands: list[Value]) -> Sequence[Value]:
            if node not in axes or trace.split(operands[0])[1]:
                return replay(node, operands)
            return [_on_slice(trace, node, operands, axes[node], spans[node])]

        return it.outputs(body.interpret([BatchTracer(trace, indices), *args[1:]], visit)).carries


def _on_slice(
    trace: BatchTrace, node: Node, operands: list[Value], axis: int, along: object
) -> Value:
    """Read or write the regions of all steps, as one region that spans `along` its moving axis."""
    arrays, rest = split(operands, 2 if node.primitive is dynamic_update else 1)
    steps, shape = node.params["steps"], node.params["shape"]
    region: Region = replaced(region_from(rest, steps, shape), axis, along)
    place = sum(step is not None for step in steps[:axis])
    if node.primitive is dynamic_index:
        return BatchTracer(trace, move_axis(take_region(arrays[0], region), place, 0))
    part, is_batched = trace.split(arrays[1])
    part = with_example_rank(part if is_batched else reshaped(part, (1, *part.shape)), len(shape))
    return put_region(arrays[0], move_axis(part, 0, place), region, node.params["mode"])
