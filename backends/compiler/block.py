"""Lowers one program to steps, deciding which arrays are stored and which buffers are reused."""

from __future__ import annotations

from collections import ChainMap, Counter
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from fnad.backends.compiler.indices import Extent, Position, are_fixed, substitute, whole
from fnad.backends.compiler.lazy import BufferView, Lazy, Uniform
from fnad.backends.compiler.loop_ir import Buffer, Role
from fnad.backends.compiler.plan_ir import LibraryCall, Reserve, Step, Target, scalars_of
from fnad.backends.compiler.scalar_ir import Expr, Literal
from fnad.backends.compiler.stages import Assignment, Request, build_stage
from fnad.core.affine import Affine
from fnad.core.lengths import Length, is_fixed
from fnad.core.primitive import Primitive
from fnad.core.program import Constant, Node, Program, Var, result_types
from fnad.core.types import ArrayType, RealArray, Shape
from fnad.primitives.control import loop
from fnad.primitives.masks import without_nan

# Gives the results of a node from its operands, or None to leave it to a library.
Lowering = Callable[..., Lazy | Sequence[Lazy] | None]
# In the place of a primitive: every elementwise one that has no lowering of its own.
ELEMENTWISE = None
LOWERINGS: dict[Primitive | None, Lowering] = {}

# A value with several users is computed again by each if it costs no more than this.
_CHEAP = 3
# The limit is higher for a value that is large, and made from far smaller arrays.
_CHEAP_IF_LARGE, _LARGE = 14, 8192
# These bound the size of one expression, and so the recursion over it.
_MOST_COST, _MOST_DEPTH = 300, 40


def lowers(*primitives: Primitive | None) -> Callable[[Lowering], Lowering]:
    """Register `lowering(block, node, *operands)` for these primitives."""

    def register(lowering: Lowering) -> Lowering:
        LOWERINGS.update(dict.fromkeys(primitives, lowering))
        return lowering

    return register


class Block:
    """The steps of one program: the whole of it, a loop's body or a branch."""

    def __init__(self, program: Program, target: Target, parent: Block | None = None) -> None:
        self.program, self.target, self.parent = program, target, parent
        self.steps: list[Step] = []
        self.loop_depth: int = parent.loop_depth + (parent.node.primitive is loop) if parent else 0
        # Buffers made for this block's own values. No other block sees them but through a step.
        self.locals: set[Buffer] = set()
        # Buffers that may be overwritten once their values are dead.
        self.writable: set[Buffer] = set()
        # Of a loop's body: the operands that are the same in every iteration.
        self.invariants: set[Var] = set()
        # The run-time integers that this block and those around it have stored. See `extents`.
        self.scalars: ChainMap[Affine, Expr] = parent.scalars.new_child() if parent else ChainMap()
        self.extents: ChainMap[Affine, Extent] = (
            parent.extents.new_child() if parent else ChainMap()
        )
        # For some buffers, what to do before each write. See `rollback`.
        self.before_writes: dict[Buffer, Callable[[Block, Request], None]] = (
            parent.before_writes if parent else {}
        )
        self._values: dict[Var, Lazy] = {}
        self._readers: dict[Buffer, list[Var]] = {}
        self._destinations: dict[Var, Buffer] = {}
        self._uses = Counter(var for node in program.nodes for var in set(node.inputs))
        self._uses.update(program.outputs)
        self._position = 0

    def lower(self, inputs: Sequence[Lazy], destinations: Mapping[int, Buffer]) -> list[Lazy]:
        """Lower the program. The results with these numbers are written to `destinations`."""
        outputs = self.program.outputs
        self._destinations = {outputs[i]: buffer for i, buffer in destinations.items()}
        # A result that is stored before it is checked is stored where it is to stay.
        unchecked = set()
        for node in reversed(self.program.nodes):
            if node.primitive is without_nan and node.outputs[0] in self._destinations:
                (operand,), (result,) = node.inputs, node.outputs
                if operand not in self._destinations:
                    self._destinations[operand] = self._destinations[result]
                    unchecked.add(operand)
        for var, value in zip(self.program.inputs, inputs, strict=True):
            # A load can be hoisted out of a loop that takes no step, so none may be of no elements.
            self._bind(var, value if value.size else _zeros(value))
        for position, node in enumerate(self.program.nodes):
            self._position = position
            for var, value in zip(node.outputs, self._lower_node(node), strict=True):
                if var in unchecked and value.cost:  # The check can be a part of its loop.
                    del self._destinations[var]
                self._bind(var, self._placed(var, value, node))
        self._position = len(self.program.nodes)
        for i, buffer in destinations.items():
            if not _is_all_of(self.value(outputs[i]), buffer):
                self.store(self.value(outputs[i]), buffer)
        return list(map(self.value, outputs))

    @property
    def node(self) -> Node:
        """The operation that is being lowered."""
        return self.program.nodes[self._position]

    def type_of(self, var: Var) -> ArrayType:
        """The type of a result of the current operation, with its operands' `Extent`s."""
        if is_fixed(var.type.shape):
            return var.type
        node = self.node
        operands = [
            ArrayType(tuple(Length(n) if type(n) is Extent else n for n in x.shape), x.dtype)
            for x in map(self.value, node.inputs)
        ]
        found = result_types(node.primitive, operands, node.params)[node.outputs.index(var)]
        return ArrayType(tuple(getattr(n, "value", n) for n in found.shape), found.dtype)

    def _lower_node(self, node: Node) -> Sequence[Lazy]:
        types = [var.type for var in node.outputs]
        if not (any(t.size for t in types) or node.has_effects or node.may_raise):
            return list(map(_zeros, types))
        lowering = LOWERINGS.get(node.primitive)
        if lowering is None and node.primitive.signature:
            lowering = LOWERINGS[ELEMENTWISE]
        results = lowering(self, node, *map(self.value, node.inputs)) if lowering else None
        if results is None:
            return self._call_library(node)
        return [results] if isinstance(results, Lazy) else results

    def _call_library(self, node: Node) -> Sequence[Lazy]:
        reads = []
        for var in node.inputs:
            stored = self.contiguous(value := self.value(var))
            if stored.buffer.shape != value.shape and not is_fixed(var.type.shape):
                stored = self.store(value, self.new_buffer(value))  # It tells the lengths.
            if not isinstance(value, Uniform):
                self._bind(var, stored)  # Later calls need no copy of their own.
            reads.append(stored.buffer)
        writes = list(map(self.buffer_for, node.outputs))
        reads += [scalar for buffer in reads + writes for scalar in scalars_of(buffer)]
        call = LibraryCall(reads=reads, writes=writes, nodes=[node], has_effects=node.has_effects)
        self.steps.append(call)
        return list(map(BufferView.of, writes))

    def _placed(self, var: Var, value: Lazy, node: Node) -> Lazy:
        """`value`, stored if that is required or is better than computing it where it is used."""
        if not isinstance(value, BufferView | Uniform):
            value.nodes[node] = None
        destination = self._destinations.get(var)
        if destination is not None:
            return value if _is_all_of(value, destination) else self.store(value, destination)
        if not value.size:
            return _zeros(value)
        too_big = value.cost > _MOST_COST or value.depth > _MOST_DEPTH
        if too_big or (self._uses[var] > 1 and not _is_better_recomputed(value)):
            return self.store(value)
        return value

    def _bind(self, var: Var, value: Lazy) -> None:
        self._values[var] = value
        for buffer in value.buffers:
            self._readers.setdefault(buffer, []).append(var)

    def value(self, var: Var) -> Lazy:
        if var not in self._values:
            assert isinstance(var, Constant)
            self._values[var] = constant(var.value)
        return self._values[var]

    def cheap(self, var: Var) -> Lazy:
        """The value of `var`, stored unless it is free to compute, for repeated reads."""
        if self.value(var).cost:
            self._bind(var, self.store(self.value(var)))
        return self.value(var)

    def spread_over(self, var: Var, size: int) -> Lazy:
        """The value of `var`, for `size` reads. It is stored if those would repeat its elements."""
        return self.cheap(var) if self.value(var).size < size else self.value(var)

    def view(self, var: Var) -> BufferView:
        """The value of `var`, stored at a place that is fixed."""
        value = self.value(var)
        if not isinstance(value, BufferView) or value.lookups or not value.buffer.is_fixed:
            self._bind(var, value := self.store(value))
        return value

    def contiguous(self, value: Lazy) -> BufferView:
        """`value`, as all of a buffer in C order."""
        if isinstance(value, BufferView) and value.is_whole:
            return value
        return self.store(value, self.new_buffer(value))

    def new_buffer(self, model: Lazy | ArrayType) -> Buffer:
        buffer = Buffer(model.shape, model.dtype)
        self.locals.add(buffer)
        self.writable.add(buffer)
        if not buffer.is_fixed:
            self.steps.append(Reserve.of(buffer))
        return buffer

    def buffer_for(self, var: Var) -> Buffer:
        """A buffer in C order for a result: its destination, if it has one."""
        return self._destinations.get(var) or self.new_buffer(self.type_of(var))

    def has_destination(self, var: Var) -> bool:
        return var in self._destinations

    def store(
        self, value: Lazy, buffer: Buffer | None = None, *, in_place: bool = False
    ) -> BufferView:
        """Compute `value` into `buffer`, or into a new one with whatever layout suits."""
        chooses_layout, buffer = buffer is None, buffer or self.new_buffer(value)
        request = Request(value.shape, buffer, lambda p: (p, value.at(p)), chooses_layout)
        self.add_stage(request, value, in_place=in_place)
        return BufferView.of(buffer)

    def store_through(
        self,
        view: BufferView,
        shape: Shape,
        assignment: Assignment,
        *parts: Lazy,
        combine: Primitive | None = None,
        sequential: Shape | None = None,
    ) -> BufferView:
        """Change elements of `view` in place, by an `assignment` that reads `parts`."""

        def in_buffer(position: Position) -> tuple[Position, Expr]:
            place, value = assignment(position)
            return substitute(view.template, place), value

        request = Request(shape, view.buffer, in_buffer, combine=combine, sequential=sequential)
        self.add_stage(request, *parts, in_place=True)
        return view.after_write()

    def add_stage(self, request: Request, *parts: Lazy, in_place: bool = False) -> None:
        if 0 in request.shape:
            return
        if prepare := self.before_writes.get(request.buffer):
            prepare(self, request)
        nodes = {node: None for part in parts for node in part.nodes}
        if not nodes or request.combine or in_place:  # The current node has a part in this work.
            nodes |= dict.fromkeys(self.program.nodes[self._position : self._position + 1])
        stage = build_stage(request, self.target, list(nodes))
        stage.in_place = in_place
        self.steps.append(stage)

    def overwritable(
        self, node: Node, number: int, result: int = 0, in_step: Var | None = None
    ) -> BufferView:
        """An operand, in a buffer that the node may change into a `result`.

        That is a copy, unless this is the operand's last use.

        Other operands that read that buffer are stored first, so ask for their values afterwards.
        `in_step` is one that need not be, as it reads each element only as that is written.
        """
        value = self.value(node.inputs[number])
        if self.is_spare(node, number):
            assert isinstance(value, BufferView)
            others = self.other_readers(node.inputs[number], in_step)
            # A part of unknown length is taken to be small, so that a step costs that length.
            parts = (
                x.size for x in others.values() if are_fixed(x.shape) or x.shape == value.shape
            )
            if sum(parts) <= value.size:
                self._readers[value.buffer] = []
                for other, reader in others.items():
                    self._bind(other, self.store(reader))
                return value
        return self.store(
            value, self._destinations.get(node.outputs[result]) or self.new_buffer(value)
        )

    def other_readers(self, var: Var, in_step: Var | None = None) -> dict[Var, Lazy]:
        """The live values that read the buffer of `var`. `in_step` is left out if it dies here."""
        (buffer,), last_uses = self.value(var).buffers, self.program.last_uses
        return {
            other: self._values[other]
            for other in self._readers.get(buffer, ())
            if other is not var
            and not (other is in_step and last_uses[other] == self._position)
            and last_uses.get(other, -1) >= self._position
            and buffer in self._values[other].buffers
        }

    def is_spare(self, node: Node, number: int) -> bool:
        """Whether an operand is all of a buffer that may be changed, and this is its last use."""
        value = self.value(var := node.inputs[number])
        is_dead = self.program.last_uses[var] == self._position and node.inputs.count(var) == 1
        return (
            is_dead
            and isinstance(value, BufferView)
            and value.bijective
            and value.buffer in self.writable
        )


def constant(value: RealArray) -> Lazy:
    if not value.shape:
        return Uniform((), Literal(value[()]))
    data = np.require(value, requirements=["C", "A"])
    return BufferView.of(Buffer(data.shape, data.dtype, Role.CONSTANT, data=data))


def _zeros(type_: Lazy | ArrayType) -> Lazy:
    return Uniform(type_.shape, Literal(np.zeros((), type_.dtype)[()]))


def _is_all_of(value: Lazy, buffer: Buffer) -> bool:
    if not (isinstance(value, BufferView) and value.buffer is buffer):
        return False
    return value.shape == buffer.shape and value.template == whole(buffer.shape)


def _is_better_recomputed(value: Lazy) -> bool:
    """Whether it is cheap, and moves no more memory than storing and loading it would."""
    if not value.cost:
        return True
    read = sum(min(buffer.size, value.size) for buffer in value.buffers)
    if value.size >= max(_LARGE, 16 * read):
        return value.cost <= _CHEAP_IF_LARGE
    return value.cost <= _CHEAP and read <= 2.25 * value.size
