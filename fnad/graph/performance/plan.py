"""`graph.plan()`: the schedule that jit runs, told in the user's terms."""

from __future__ import annotations

import functools
import math
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from fnad.backends.compiler import plan_ir as compiled
from fnad.backends.compiler.printing import plan_text
from fnad.backends.compiler.scheduling import dependences
from fnad.backends.compiler.simplify import simplify
from fnad.backends.execution import first_form
from fnad.core.errors import ArgumentError
from fnad.core.program import Program
from fnad.core.source import Source
from fnad.core.types import ArrayType, DType, Shape
from fnad.drawing.diagram import printable, tally
from fnad.graph.performance import costs, tables
from fnad.graph.performance.tables import Bar, Cell, Code, Report, Table, counted, in_bytes
from fnad.graph.performance.targets import GeneratedCode, code_for
from fnad.graph.picture import operation_name
from fnad.transforms.frontend.state.bets import LoopReport

_KINDS = {
    compiled.Kernel: "kernel",
    compiled.MatrixProduct: "matmul",
    compiled.LibraryCall: "library",
    compiled.Repeat: "loop",
    compiled.Branch: "branch",
    compiled.Barrier: "barrier",
    compiled.Reserve: "reserve",
    compiled.Export: "export",
}


@dataclass(frozen=True, eq=False)
class PlanStep:
    """One step. `depth` counts the loops and branches around it.

    `kind` is "kernel" for fused loops, "matmul", "library" for a native routine or one of CuPy's,
    "numpy" for a call back into Python, "loop", "branch" or "barrier".
    """

    number: int
    depth: int
    kind: str
    operations: tuple[str, ...]
    sources: tuple[Source, ...]
    # What one run reads and writes.
    bytes: int
    # The number of parts that threads may share, for a kernel, and of iterations, for a scan.
    chunks: int = 1
    passes: int | None = None
    _demand: costs.Demand | None = field(default_factory=costs.Demand, repr=False)

    @property
    def estimated_seconds(self) -> float:
        """For one run of this step, with all that is within it. It is NaN for a GPU."""
        return math.nan if self._demand is None else costs.estimate(self._demand)

    def __repr__(self) -> str:
        return f"<step {self.number}, {self.kind}: {tally(self.operations)}>"


@dataclass(frozen=True)
class PlanBuffer:
    """A temporary array, `offset` bytes into the scratch memory, and the steps that need it."""

    shape: Shape
    dtype: DType
    bytes: int
    offset: int
    first_step: int
    last_step: int
    # Whether it takes over memory that an earlier buffer has finished with.
    reuses_memory: bool


class GraphPlan(Report):
    """The steps that a compiled graph takes, and the memory that they need."""

    def __init__(
        self, name: str, program: Program, loops: Sequence[LoopReport] = (), kind: str = "cpu"
    ) -> None:
        # For each Python loop: its `source`, whether it `is_compiled`, and if not the `reason`.
        self.loops = tuple(sorted(set(loops)))
        self._name, self._has_estimates = name, kind == "cpu"
        self._code = code_for(simplify(first_form(program)), kind)
        self._plan = self._code.plan
        described = enumerate(_with_depths(self._plan.steps, 0))
        self._described = {s: _describe(s, i, depth, self._code) for i, (s, depth) in described}
        self.steps = tuple(self._described.values())

    @property
    def fallbacks(self) -> tuple[PlanStep, ...]:
        """The steps that leave native code for NumPy, or for an opaque function."""
        return tuple(step for step in self.steps if step.kind == "numpy")

    @functools.cached_property
    def buffers(self) -> tuple[PlanBuffer, ...]:
        """The temporary arrays that outlive a step, in order of first use."""
        found, top = [], 0
        lifetimes = sorted(self._plan.lifetimes.items(), key=lambda x: (x[1][0], x[0].offset))
        for b, lifetime in lifetimes:
            found.append(
                PlanBuffer(b.shape, b.dtype, b.nbytes, b.offset, *lifetime, b.offset < top)
            )
            top = max(top, b.offset + b.nbytes)
        return tuple(found)

    @property
    def peak_bytes(self) -> int:
        """The most that a call allocates: results, scratch, and the copies of a fallback."""
        copies = map(_bytes_copied, self._code.callbacks)
        results = sum(buffer.nbytes for buffer in self._plan.outputs)
        return results + self._code.arena_bytes + max(copies, default=0)

    @functools.cached_property
    def parallel_groups(self) -> tuple[tuple[PlanStep, ...], ...]:
        """The outermost steps, in groups. A step needs results of earlier groups only."""
        levels: dict[compiled.Step, int] = {}
        groups: dict[int, list[PlanStep]] = {}
        for step, before in dependences(self._plan.steps).items():
            levels[step] = max((levels[earlier] + 1 for earlier in before), default=0)
            groups.setdefault(levels[step], []).append(self._described[step])
        return tuple(map(tuple, groups.values()))

    @property
    def estimated_seconds(self) -> float:
        """What a call should take on this machine's CPU, or NaN for a GPU, which has no model.

        The first estimate calibrates the model.
        """
        if not self._has_estimates:
            return math.nan
        outermost = (step.estimated_seconds for step in self.steps if not step.depth)
        return costs.estimate(costs.Demand(call=1)) + sum(outermost)

    def code(self, language: str = "loops") -> str:
        """The generated code: "loops" as pseudo-code, or "llvm" or "cuda" as it is compiled."""
        if language not in ("loops", own := self._code.language):
            raise ArgumentError(
                f'This plan has code in "loops" and in "{own}", not in {language!r}.'
            )
        return plan_text(self._plan) if language == "loops" else self._code.source()

    def _parts(self, most_rows: int | None) -> Iterator[str | Table]:
        operations = {node for step in self._described for node in step.nodes}
        summary = (
            f"Plan of {printable(self._name)}: {counted(len(operations), 'operation')} in"
            f" {counted(len(self.steps), 'step')}"
        )
        memory = f"Peak memory {in_bytes(self.peak_bytes)}"
        if self._has_estimates:
            yield (
                f"{summary}, {len(self.fallbacks) or 'none'} of them in NumPy. {memory}, estimated"
                f" time {tables.in_seconds(self.estimated_seconds)}."
            )
        else:
            yield f"{summary} on a GPU. {memory}."
        if steps := self.steps[:most_rows]:
            groups = {s: str(i) for i, group in enumerate(self.parallel_groups) for s in group}
            rows = [
                [
                    *name_cells(s),
                    groups.get(s, ""),
                    *([tables.in_seconds(s.estimated_seconds)] if self._has_estimates else []),
                    source_cell(s),
                ]
                for s in steps
            ]
            headings = [*NAME_HEADINGS, ">group", *[">estimate"] * self._has_estimates, "source"]
            yield Table(headings, rows, len(self.steps) - len(steps))
        for loop in self.loops[:most_rows]:
            outcome = "was compiled" if loop.is_compiled else f"was unrolled: {loop.reason}"
            yield printable(f"The loop at {loop.source.place} {outcome.rstrip('.')}.")
        if buffers := self.buffers[:most_rows]:
            yield (
                f"{counted(len(self.buffers), 'buffer')} of"
                f" {in_bytes(sum(b.bytes for b in self.buffers))} in all, in"
                f" {in_bytes(self._plan.arena_bytes)} of scratch memory."
            )
            headings = ["buffer", ">size", ">steps", "lifetime", "place in memory", ""]
            yield Table(
                headings, list(map(self._buffer_row, buffers)), len(self.buffers) - len(buffers)
            )

    def _buffer_row(self, b: PlanBuffer) -> list[Cell]:
        steps, room = len(self.steps), self._plan.arena_bytes
        colour = tables.GREEN if b.reuses_memory else tables.BLUE
        return [
            str(ArrayType(b.shape, b.dtype)),
            in_bytes(b.bytes),
            f"{b.first_step} to {b.last_step}",
            Bar(b.first_step / steps, (b.last_step + 1) / steps, colour),
            Bar(b.offset / room, (b.offset + b.bytes) / room, colour),
            "reused" * b.reuses_memory,
        ]


def _bytes_copied(fallback: compiled.Step) -> int:
    """A fallback copies its operands and results. For the user's code it does so twice."""
    times = 2 if fallback.nodes[0].primitive.runs_user_code else 1
    return times * sum(buffer.nbytes for buffer in (*fallback.reads, *fallback.writes))


def _with_depths(steps: Sequence[compiled.Step], depth: int) -> Iterator[tuple[compiled.Step, int]]:
    """Each step and its depth, in the order of `walk`, whose numbering the lifetimes use."""
    for step in steps:
        yield step, depth
        for block in step.blocks:
            yield from _with_depths(block, depth + 1)


def _describe(step: compiled.Step, number: int, depth: int, code: GeneratedCode) -> PlanStep:
    # A kernel whose node is a loop or a branch only moves values in or out: it is shown as a copy.
    own = [node for node in step.nodes if step.blocks or not any(node.subprograms())]
    return PlanStep(
        number,
        depth,
        "numpy" if step in code.callbacks else _KINDS[type(step)],
        tuple(map(operation_name, own)) or ("copy",),
        tuple(sorted({node.source for node in step.nodes if node.source})),
        costs.bytes_moved(step),
        step.chunks.extent if isinstance(step, compiled.Kernel) and step.chunks else 1,
        step.length if isinstance(step, compiled.Repeat) else None,
        code.demand(step),
    )


NAME_HEADINGS = [">step", "kind", "operations"]


def name_cells(step: PlanStep) -> list[Cell]:
    kind = f"{step.kind} of {step.passes:,}" if step.passes else step.kind
    operations = textwrap.fill(tally(step.operations), 30, max_lines=4, placeholder=" ...")
    return [str(step.number), "| " * step.depth + kind, operations]


def source_cell(step: PlanStep) -> Code:
    return Code(list(map(str, step.sources)))
