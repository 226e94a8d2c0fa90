"""Emits the expressions and stores of a kernel, as scalars or as vectors along one loop."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from functools import reduce

from fnad.backends.compiler.extents import integer
from fnad.backends.compiler.indices import Axis, Guard, Index, Position, index_of, scaled
from fnad.backends.compiler.loop_ir import Buffer, Counter, Holds, Load, Role
from fnad.backends.compiler.scalar_ir import Apply, Check, Expr, Literal
from fnad.backends.llvm import scalars
from fnad.backends.llvm.builder import IRFunction, IRValue, vector
from fnad.backends.llvm.runtime.engine import host

# Up to this stride, a wide access and a shuffle beat a gather.
_LARGEST_SHUFFLED_STRIDE = 4
_PREFETCH_DISTANCE = 2048

Report = Callable[[Check, Sequence[IRValue]], None]


class LoopScope:
    """Emits code at one place in a kernel, given the loop counters and the values known there.

    In a vectorised loop, what depends on that loop has `lanes` lanes, of which `mask` flags those
    within its extent. All else stays scalar.
    """

    def __init__(
        self,
        function: IRFunction,
        pointers: dict[Buffer, IRValue],
        origins: dict[Buffer, int],
        report: Report,
        *,
        inline: bool,
    ) -> None:
        """`report(check, witnesses)` emits what is done when a check fails, and leaves.

        A buffer's pointer is to its first element, or to the one that `origins` gives.
        """
        self.function, self._pointers, self._origins = function, pointers, origins
        self._report, self._inline = report, inline
        self.lanes, self._vector_depth = 1, -1
        self._vector_axis: Axis | None = None
        self.mask: IRValue | None = None
        # Whether `mask` is a constant that flags only the first lane.
        self.has_lone_lane = False
        self._counters: dict[int, IRValue] = {}
        self._known: dict[object, IRValue] = {}
        # The conditions of guards that are known to be true, or false, in a loop's interior.
        self.known_outcomes: dict[Index, bool] = {}
        self._stored: dict[tuple[Buffer, Position], IRValue] = {}

    def inside(
        self, axis: Axis, counter: IRValue, lanes: int = 1, mask: IRValue | None = None
    ) -> LoopScope:
        """The scope of a loop's body. `counter` is that of the first lane."""
        inner = copy.copy(self)
        inner._counters = self._counters | {axis.depth: counter}
        inner._known, inner._stored = dict(self._known), {}
        if lanes > 1:
            inner.lanes, inner._vector_depth, inner.mask = lanes, axis.depth, mask
            inner._vector_axis = axis
        return inner

    def _varies(self, depths: int) -> bool:
        return self.lanes > 1 and bool(depths >> self._vector_depth & 1)

    def value(self, expr: Expr) -> IRValue:
        if expr not in self._known:
            self._known[expr] = self._evaluate(expr)
        return self._known[expr]

    def extent(self, length: int) -> IRValue:
        return self.value(integer(length))

    def define(self, expr: Expr, value: IRValue) -> None:
        self._known[expr] = value

    def wide(self, expr: Expr) -> IRValue:
        """The value with all lanes, even if it is the same in each."""
        if isinstance(expr, Literal):
            return scalars.literal(self.function, expr.value, self.lanes)
        if (key := (expr, self.lanes)) not in self._known:
            self._known[key] = self.value(expr).splat(self.lanes)
        return self._known[key]

    def _evaluate(self, expr: Expr) -> IRValue:
        if isinstance(expr, Literal):
            return scalars.literal(self.function, expr.value)
        if isinstance(expr, Load):
            return self.load(expr.buffer, expr.position, expr.guard)
        if isinstance(expr, Holds):
            return self.holds(expr.guard)
        if isinstance(expr, Counter):
            return self._index(expr.index)
        operand = self.wide if self._varies(expr.depths) else self.value
        # A `where` on a guard needs only one of its branches if the guard's outcome is known.
        if self.known_outcomes and isinstance(test := expr.operands[0], Holds):
            outcomes = list(map(self.known_outcomes.get, test.guard))
            if False in outcomes or all(outcomes):
                return operand(expr.operands[1 if all(outcomes) else 2])
        operands = list(map(operand, expr.operands))
        if isinstance(expr, Check):
            return self._check(expr, *operands)
        assert isinstance(expr, Apply)
        source = expr.operands[-1].dtype
        if expr.name == "where":
            return operands[0].select(*operands[1:])
        if expr.name in ("convert", "bitcast"):
            change = scalars.convert if expr.name == "convert" else scalars.reinterpret
            return change(operands[0], source, expr.dtype)
        last = expr.operands[-1]
        if expr.name == "power" and isinstance(last, Literal) and scalars.is_whole(last.value):
            return scalars.whole_power(operands[0], int(last.value))
        dtypes = [each.dtype for each in expr.operands]
        return scalars.apply(expr.name, dtypes, *operands, inline=self._inline)

    def _check(self, check: Check, value: IRValue, holds: IRValue, *witnesses: IRValue) -> IRValue:
        fails = ~holds & self.mask if holds.lanes > 1 and self.mask else ~holds
        with self.function.when(fails.any(), rarely=True):
            if fails.lanes > 1:
                bits = self.function.emit(f"i{fails.lanes}", f"bitcast {fails} to i{fails.lanes}")
                no_poison = self.function.constant("i1", 0)
                first = bits.intrinsic("cttz", no_poison)
                witnesses = tuple(witness.lane(first) for witness in witnesses)
            self._report(check, witnesses)
        return value

    def _first_lane(self, index: Index) -> IRValue:
        """An index in the first lane, leaving out lookups that differ between lanes."""
        if not index.terms:
            return self.function.constant("i64", index.offset)
        if index not in self._known:
            self._known[index] = self._sum_of_terms(index)
        return self._known[index]

    def _sum_of_terms(self, index: Index) -> IRValue:
        """Outer terms come first, so that their sum is shared and stays outside inner loops."""
        if index.offset:
            return self._first_lane(Index(0, index.terms)).binary("add nsw", index.offset)
        outer, (atom, scale) = Index(0, index.terms[:-1]), index.terms[-1]
        if isinstance(atom, Axis):
            term = self._counters[atom.depth]
        elif self._varies(atom.value.depths):
            return self._first_lane(outer)
        else:
            term = self.value(atom.value)
        term = term if scale == 1 else term.binary("mul nsw", scale)
        return self._first_lane(outer).binary("add nsw", term) if outer.terms else term

    def _index(self, index: Index) -> IRValue:
        total = self._first_lane(index)
        if not self._varies(index.depths):
            return total
        total = total.splat(self.lanes) + self._ramp("i64", index.scale_of(self._vector_depth))
        for atom, scale in index.terms:
            if not isinstance(atom, Axis) and self._varies(atom.value.depths):
                total = total + self.value(atom.value) * scale
        return total

    def _ramp(self, element: str, step: int) -> IRValue:
        return self.function.constants(element, [step * lane for lane in range(self.lanes)])

    def holds(self, guard: Guard) -> IRValue:
        if (key := ("holds", guard)) not in self._known:
            tests = [self._is_non_negative(index) for index in guard]
            lanes = max(test.lanes for test in tests)
            self._known[key] = reduce(IRValue.__and__, [test.splat(lanes) for test in tests])
        return self._known[key]

    def _is_non_negative(self, index: Index) -> IRValue:
        low, high = index.bounds()
        if not self._varies(index.depths) or index.lookups or max(-low, high) >= 2**24:
            return self._index(index) >= 0
        # A small index is compared in 32 bits, which takes half the registers.
        first = self._first_lane(index).convert("trunc", "i32").splat(self.lanes)
        return first >= self._ramp("i32", -index.scale_of(self._vector_depth))

    def row(self, buffer: Buffer, position: Position, depth: int) -> IRValue:
        """The address that the loop at `depth` starts from. Call it before the loop to hoist it."""
        flat = buffer.flat(position)
        terms = tuple(t for t in flat.terms if not Index(0, (t,)).depths >> depth & 1)
        if not terms:
            return self._pointers[buffer]
        if (key := (buffer, terms)) not in self._known:
            start = self._first_lane(Index(0, terms))
            address = self._pointers[buffer].offset(scalars.stored_type(buffer.dtype), start)
            self._known[key] = address.opaque()
        return self._known[key]

    def _flat(self, buffer: Buffer, position: Position) -> Index:
        """How many elements a position is from the buffer's pointer."""
        return scaled(buffer.flat(position), 1, -self._origins.get(buffer, 0))

    def _is_looked_up(self, flat: Index) -> bool:
        return any(self._varies(lookup.depths) for lookup in flat.lookups)

    def _address(self, buffer: Buffer, position: Position) -> tuple[IRValue, int | None]:
        """The first lane's address and the stride, or every lane's address and None."""
        element, flat = scalars.stored_type(buffer.dtype), self._flat(buffer, position)
        if not self._varies(flat.depths):
            return self._pointers[buffer].offset(element, self._first_lane(flat)), 0
        stride = flat.scale_of(self._vector_depth)
        shuffled = 1 < stride <= _LARGEST_SHUFFLED_STRIDE and host().has_cheap_masks
        if self._is_looked_up(flat) or not (abs(stride) == 1 or shuffled):
            return self._pointers[buffer].offset(element, self._index(flat)), None
        own = tuple(t for t in flat.terms if Index(0, (t,)).depths >> self._vector_depth & 1)
        along = self._first_lane(Index(flat.offset, own))
        return self.row(buffer, position, self._vector_depth).offset(element, along), stride

    def prefetch(self, buffer: Buffer, position: Position) -> None:
        """Prefetch for a contiguous access, further ahead than the processor does by itself."""
        address, stride = self._address(buffer, position)
        if stride == 1:
            for line in range(0, self.lanes * buffer.dtype.itemsize, 64):
                address.offset("i8", _PREFETCH_DISTANCE + line).prefetch()

    def _spread(self, stride: int, value: IRValue, filler: IRValue) -> IRValue:
        """Lanes moved `stride` apart, with `filler`'s first lane between them."""
        count = stride * (self.lanes - 1) + 1
        width = 1 << (count - 1).bit_length()
        picks = [i // stride if i % stride == 0 and i < count else self.lanes for i in range(width)]
        return value.shuffle(picks, filler)

    def _as_in_memory(
        self, address: IRValue, stride: int, element: str, mask: IRValue | None
    ) -> tuple[IRValue, IRValue | None]:
        """The lowest address and the mask of the plain vector that covers a strided access."""
        if stride == -1:
            return address.offset(element, 1 - self.lanes), mask and _reversed(mask)
        if stride == 1:
            return address, mask
        mask = mask or self.function.constant(vector("i1", self.lanes), 1)
        return address, self._spread(stride, mask, mask.like(0))

    def _mask_for(self, buffer: Buffer, position: Position) -> IRValue | None:
        """A private row is padded to whole vectors, as a load would wait for a masked store."""
        axis = self._vector_axis
        is_row = axis and buffer.role is Role.PRIVATE and buffer.size == axis.extent
        return None if axis and is_row and buffer.flat(position) == index_of(axis) else self.mask

    def load(self, buffer: Buffer, position: Position, guard: Guard = ()) -> IRValue:
        varies = self._varies(reduce(int.__or__, [i.depths for i in position + guard], 0))
        if buffer.role is Role.REGISTER:
            return self._stored[buffer, position].splat(self.lanes if varies else 1)
        element = scalars.stored_type(buffer.dtype)
        address, stride = self._address(buffer, position)
        guard = tuple(condition for condition in guard if not self.known_outcomes.get(condition))
        valid = self.holds(guard) if guard else None
        if stride is None and not (valid or self.mask or self._is_looked_up(buffer.flat(position))):
            value = self._lane_by_lane(buffer, position)
        elif stride == 0:
            if valid:
                safe = (valid & self.mask if valid.lanes > 1 and self.mask else valid).any()
                address = safe.select(address, self._pointers[buffer])
            value = address.load(element).splat(self.lanes if varies else 1)
        else:
            masks = [
                mask.splat(self.lanes) for mask in (valid, self._mask_for(buffer, position)) if mask
            ]
            wanted = reduce(IRValue.__and__, masks) if masks else None
            value = self._load_vector(address, stride, element, wanted)
        return value.differs(0) if buffer.dtype.kind == "b" else value

    def _lane_by_lane(self, buffer: Buffer, position: Position) -> IRValue:
        """A load with a long, fixed stride. Left to LLVM, the addresses would be a vector too."""
        element, flat = scalars.stored_type(buffer.dtype), self._flat(buffer, position)
        first = self._pointers[buffer].offset(element, self._first_lane(flat))
        stride, wide = flat.scale_of(self._vector_depth), vector(element, self.lanes)
        value = IRValue(self.function, wide, "poison")
        for lane in range(self.lanes):
            each = first.offset(element, lane * stride).load(element)
            value = self.function.emit(wide, f"insertelement {value}, {each}, i32 {lane}")
        return value

    def _load_vector(
        self, address: IRValue, stride: int | None, element: str, mask: IRValue | None
    ) -> IRValue:
        if stride is None:
            return address.load(vector(element, self.lanes), mask)
        address, mask = self._as_in_memory(address, stride, element, mask)
        value = _load_words(address, element, mask.lanes if mask else self.lanes, mask)
        if stride > 1:
            return value.shuffle(range(0, stride * self.lanes, stride))
        return value if stride == 1 else _reversed(value)

    def store(self, buffer: Buffer, position: Position, value: IRValue) -> None:
        if buffer.role is Role.REGISTER:
            self._stored[buffer, position] = value
            return
        value = value.convert("zext", "i8") if buffer.dtype.kind == "b" else value
        address, stride = self._address(buffer, position)
        if stride == 0:
            # A loop of run-time length may run along an axis of length 1, with one lane at most.
            address.store(value.lane(0) if value.lanes > 1 else value)
            return
        value, mask = value.splat(self.lanes), self._mask_for(buffer, position)
        if stride is not None and self.has_lone_lane:
            # Left to do this itself, LLVM 22 forgets a narrowing cast, and stores too many bytes.
            address.store(value.lane(0))
            return
        if stride is not None:
            address, mask = self._as_in_memory(address, stride, value.element, mask)
            if stride == -1:
                value = _reversed(value)
            elif stride != 1:
                value = self._spread(stride, value, value)
            if value.element == "i128":
                value, mask = scalars.as_type(value, vector("i64", 2 * value.lanes)), _doubled(mask)
        address.store(value, mask)


def _reversed(value: IRValue) -> IRValue:
    return value.shuffle(range(value.lanes)[::-1])


def _doubled(mask: IRValue | None) -> IRValue | None:
    return mask and mask.shuffle([lane // 2 for lane in range(2 * mask.lanes)])


def _never_folded(mask: IRValue | None) -> IRValue | None:
    """The mask of a load, hidden from LLVM's constant folding unless it is a literal already.

    Without AVX-512, LLVM 20 to 22 can take a mask that they fold late for all true, and read past
    the end of the array.
    """
    if mask is None or mask.name.startswith(("<", "splat")) or host().has_cheap_masks:
        return mask
    zero = mask.function.emit("i32", 'call i32 asm "", "=r,0"(i32 0) nounwind memory(none)')
    return mask.binary("xor", zero.differs(0).splat(mask.lanes))


def _load_words(address: IRValue, element: str, lanes: int, mask: IRValue | None) -> IRValue:
    """A vector load. No processor has 128-bit lanes, so those are read as pairs of words."""
    if element != "i128":
        return address.load(vector(element, lanes), _never_folded(mask))
    words = address.load(vector("i64", 2 * lanes), _never_folded(_doubled(mask)))
    return scalars.as_type(words, vector(element, lanes))
