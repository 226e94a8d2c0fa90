"""Prints what one thread does in one iteration: a run of stores, and their expressions."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from fnad.backends.compiler.indices import Axis, Guard, Index, Position
from fnad.backends.compiler.loop_ir import Buffer, Counter, Holds, Load, Role, Store
from fnad.backends.compiler.scalar_ir import Apply, Check, Expr, Literal
from fnad.backends.cuda import scalars
from fnad.backends.cuda.scatters import AtomicStore, ConditionalStore
from fnad.core.types import DType

# Below this, indices are worked out in 32 bits, which a GPU does far faster.
LONG = 2**30


def counter_name(axis: Axis) -> str:
    return f"i{axis.depth}"


class ThreadScope:
    """One C block, where each expression is worked out once and given a name."""

    def __init__(
        self,
        emit: Callable[[str], None],
        names: Mapping[Buffer, str],
        report: Callable[[Check, str], str],
    ) -> None:
        """`report(check, witnesses)` is the statement that records a failure and the bad values."""
        self._emit, self._names, self._report = emit, names, report
        self._known: dict[Expr, str] = {}
        self._registers: dict[tuple[Buffer, Position], str] = {}
        self._defined = 0

    def value(self, expr: Expr) -> str:
        if expr not in self._known:
            self._known[expr] = self._evaluate(expr)
        return self._known[expr]

    def define(self, dtype: DType, text: str) -> str:
        name, self._defined = f"v{self._defined}", self._defined + 1
        self._emit(f"{dtype.name} {name} = {text};")
        return name

    def _evaluate(self, expr: Expr) -> str:
        if isinstance(expr, Literal):
            return scalars.literal(expr.value)
        if isinstance(expr, Load) and expr.buffer.role is Role.REGISTER:
            return self._registers[expr.buffer, expr.position]
        return self.define(expr.dtype, self._text(expr))

    def _text(self, expr: Expr) -> str:
        if isinstance(expr, Load):
            element = self._element(expr.buffer, expr.position)
            zero = f"{expr.dtype.name}()"
            return f"{self._holds(expr.guard)} ? {element} : {zero}" if expr.guard else element
        if isinstance(expr, Holds):
            return self._holds(expr.guard)
        if isinstance(expr, Counter):
            return self._index(expr.index)
        operands = list(map(self.value, expr.operands))
        if isinstance(expr, Check):
            value, holds, *witnesses = operands
            self._emit(f"if (!{holds}) {self._report(expr, ', '.join(witnesses or [holds]))};")
            return f"{holds} ? {value} : {expr.dtype.name}()"
        assert isinstance(expr, Apply)
        return scalars.apply(expr.name, expr.operands[-1].dtype, expr.dtype, *operands)

    def _index(self, index: Index) -> str:
        reach = abs(index.offset) + sum(abs(scale) * atom.extent for atom, scale in index.terms)
        suffix = "LL" * (reach >= LONG)
        parts = []
        for atom, scale in index.terms:
            name = counter_name(atom) if isinstance(atom, Axis) else self.value(atom.value)
            parts.append(name if scale == 1 and not suffix else f"{scale}{suffix} * {name}")
        if index.offset or not parts:
            parts.append(f"{index.offset}{suffix}")
        return " + ".join(parts).replace("+ -", "- ")

    def _holds(self, guard: Guard) -> str:
        return " && ".join(f"{self._index(index)} >= 0" for index in guard)

    def _element(self, buffer: Buffer, position: Position) -> str:
        return f"{self._names[buffer]}[{self._index(buffer.flat(position))}]"

    def store(self, store: Store, value: str, *, combines: bool = True) -> None:
        """Make `store`, with this value in place of its own."""
        dtype = store.buffer.dtype
        if store.buffer.role is Role.REGISTER:
            self._registers[store.buffer, store.position] = value
            return
        place = self._element(store.buffer, store.position)
        if isinstance(store, AtomicStore):
            self._emit(f"{scalars.atomic_update(str(store.combine), dtype, place, value)};")
        elif isinstance(store, ConditionalStore):
            self._emit(f"if ({self.value(store.condition)}) {place} = {value};")
        elif store.combine and combines:
            old = self.define(dtype, place)
            self._emit(f"{place} = {scalars.apply(store.combine.name, dtype, dtype, old, value)};")
        else:
            self._emit(f"{place} = {value};")
