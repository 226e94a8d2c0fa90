"""A plan as pseudo-code, for reading what was fused."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Mapping, Sequence

from fnad.backends.compiler.indices import Axis, Extent, Index
from fnad.backends.compiler.loop_ir import Buffer, Counter, ForLoop, Holds, Load, Store
from fnad.backends.compiler.plan_ir import Kernel, MatrixProduct, Plan, Repeat, Step
from fnad.backends.compiler.scalar_ir import Apply, Expr, Literal, reachable


def plan_text(plan: Plan) -> str:
    return "\n".join(_Printer().steps(plan.steps))


def _indented(lines: Iterator[str]) -> Iterator[str]:
    return (f"  {line}" for line in lines)


class _Printer:
    def __init__(self) -> None:
        self._buffers: dict[Buffer, str] = {}
        self._names: dict[Expr, str] = {}

    def buffer(self, buffer: Buffer) -> str:
        return self._buffers.setdefault(buffer, f"{buffer.role.name.lower()}{len(self._buffers)}")

    def steps(self, steps: Sequence[Step]) -> Iterator[str]:
        for step in steps:
            if isinstance(step, Kernel):
                yield f"kernel, in {step.chunks.extent} chunks:" if step.chunks else "kernel:"
                yield from _indented(self.statements(step.body))
                continue
            writes = ", ".join(map(self.buffer, step.writes))
            reads = ", ".join(map(self.buffer, step.reads))
            name = str(step.nodes[0].primitive) if step.nodes else type(step).__name__.lower()
            if isinstance(step, MatrixProduct):
                batch = "".join(f"{axis[0]} x " for axis in step.batch)
                name = f"matmul[{batch}{step.m}x{step.k}x{step.n}]"
            elif isinstance(step, Repeat) and step.length:
                name = f"{name}[{step.length}]"
            yield f"{writes} = {name}({reads})"
            for block in filter(None, step.blocks):
                yield "  block:"
                yield from _indented(_indented(self.steps(block)))

    def statements(self, body: Sequence[ForLoop | Store]) -> Iterator[str]:
        exprs = reachable(store.value for store in body if isinstance(store, Store))
        uses = collections.Counter(operand for expr in exprs for operand in expr.operands)
        for statement in body:
            if isinstance(statement, ForLoop):
                yield f"for i{statement.axis.depth} in range({self.extent(statement.axis.extent)}):"
                yield from _indented(self.statements(statement.body))
                continue
            shared: list[str] = []
            value = self.expr(statement.value, uses, shared)
            place = self.element(statement.buffer, statement.position)
            yield from shared
            yield f"{place} {statement.combine or ''}= {value}"

    def extent(self, extent: int) -> str:
        return self.expr(extent.value, {}, []) if isinstance(extent, Extent) else str(extent)

    def element(self, buffer: Buffer, position: Sequence[Index]) -> str:
        return f"{self.buffer(buffer)}[{', '.join(map(self.index, position))}]"

    def index(self, index: Index) -> str:
        parts = []
        for atom, scale in index.terms:
            name = f"i{atom.depth}" if isinstance(atom, Axis) else self.expr(atom.value, {}, [])
            parts.append(name if scale == 1 else f"{scale}*{name}")
        return " + ".join([*parts, str(index.offset)] if index.offset or not parts else parts)

    def expr(self, expr: Expr, uses: Mapping[Expr, int], shared: list[str]) -> str:
        """The text of `expr`. What it uses more than once is defined in `shared`."""
        if expr in self._names:
            return self._names[expr]
        if isinstance(expr, Literal):
            return str(expr.value)
        if isinstance(expr, Load):
            return self.element(expr.buffer, expr.position)
        if isinstance(expr, Counter):
            return self.index(expr.index)
        if isinstance(expr, Holds):
            return " and ".join(f"{self.index(index)} >= 0" for index in expr.guard)
        operands = ", ".join(self.expr(operand, uses, shared) for operand in expr.operands)
        text = f"{expr.name if isinstance(expr, Apply) else 'check'}({operands})"
        if uses.get(expr, 0) < 2:
            return text
        name = self._names[expr] = f"t{len(self._names)}"
        shared.append(f"{name} = {text}")
        return name
