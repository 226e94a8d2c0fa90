"""A plan: the steps that compiled code takes, in order, and the memory that they use."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from fnad.backends.compiler.indices import Axis, extent_values
from fnad.backends.compiler.loop_ir import (
    Buffer,
    BufferWindow,
    ForLoop,
    Load,
    Role,
    Store,
    exprs_in,
)
from fnad.backends.compiler.scalar_ir import Check
from fnad.core.program import Node
from fnad.core.types import DType

# A guess at the number of steps of a loop whose count is known only at run time.
_USUAL_STEPS = 1000


@dataclass(frozen=True)
class Target:
    """What the passes need to know of a code generator."""

    vector_bytes: int
    # Whether an elementwise primitive has a lowering, given its operands' dtypes.
    has_operation: Callable[[str, Sequence[DType]], bool]
    # A kernel is cut into chunks for threads if each gets this much work, in vector additions.
    work_per_chunk: int
    most_chunks: int
    # For a kernel whose work is known only at run time. With 0, it is chunked by a guess.
    most_chunks_at_run_time: int = 0
    # In a reduction each chunk has partial results. It should add this many terms into each one.
    terms_per_chunk: int = 64
    # The room for all of a kernel's private buffers.
    most_private_bytes: int = 192 * 1024
    # A loop over fewer huge rows than this is shared only by stages with the same loops and the
    # same reduced axes.
    fewest_huge_rows: int = 0
    # Along a longer axis, a running total is left to the library.
    longest_running_total: float = math.inf
    # Whether small buffers can stay on a stack from one kernel to the next.
    has_stack: bool = True


@dataclass(eq=False, kw_only=True)
class Step:
    """`nodes` are the operations whose work this does. Steps with effects keep their order."""

    reads: Sequence[Buffer]
    writes: Sequence[Buffer]
    nodes: Sequence[Node] = ()
    has_effects: bool = False
    # It checks what the steps after it rely on, such as that two lengths agree.
    is_precondition: bool = False

    @property
    def blocks(self) -> list[list[Step]]:
        return []

    @property
    def may_fail(self) -> bool:
        """Whether it can raise, leaving aside the steps within it."""
        return False

    @property
    def work(self) -> int:
        """Roughly how many additions it is worth."""
        return 1 + sum(step.work for block in self.blocks for step in block)


@dataclass(eq=False)
class Kernel(Step):
    """Fused loops. Its private buffers are in neither `reads` nor `writes`.

    With `chunks`, the whole body is run once for each value of that axis, in any order or at once.
    Each run takes its own `chunk_length` iterations of `chunked`, a loop at the top. A length
    of 0 stands for an equal share of an extent that is known only at run time.
    """

    body: list[ForLoop | Store]
    cost: int
    chunks: Axis | None = None
    chunked: ForLoop | None = None
    chunk_length: int = 0

    @property
    def may_fail(self) -> bool:
        return Check in map(type, exprs_in(self.body))

    @property
    def work(self) -> int:
        return self.cost


@dataclass(eq=False)
class MatrixProduct(Step):
    """`writes[0] = reads[0] @ reads[1]`, starting at `offsets` in the operands.

    Strides are for a row and a column. A batch axis is its extent and then three strides.
    """

    m: int
    n: int
    k: int
    offsets: tuple[int, int]
    strides: tuple[tuple[int, int], tuple[int, int], tuple[int, int]]
    batch: tuple[tuple[int, int, int, int], ...]

    @property
    def work(self) -> int:
        return self.writes[0].size * self.k


@dataclass(eq=False)
class LibraryCall(Step):
    """Runs `nodes[0]`, which has no lowering, by a library routine or else by its forward rule.

    It reads its operands and writes its results, all in C order. After the operands, `reads` has
    the scalars that hold any run-time lengths.
    """

    may_fail = True

    @property
    def work(self) -> int:
        return 100 * (1 + sum(buffer.size for buffer in self.reads))


@dataclass(eq=False)
class Barrier(Step):
    """Does nothing, but no step that uses its buffers is fused or moved across it."""


@dataclass(eq=False)
class Reserve(Step):
    """Makes the heap block of `writes[0]` large enough for its shape. It keeps what it holds."""

    may_fail = True

    @staticmethod
    def of(buffer: Buffer) -> Reserve:
        return Reserve(reads=scalars_of(buffer), writes=[buffer])

    def copy(self) -> Reserve:
        return Reserve.of(self.writes[0])

    @property
    def work(self) -> int:
        return 1


@dataclass(eq=False)
class Export(Step):
    """Gives the caller the heap block of `reads[0]`: `writes[0]` gets its address and its shape."""

    @staticmethod
    def of(buffer: Buffer, description: Buffer) -> Export:
        return Export(reads=[buffer, *scalars_of(buffer)], writes=[description])


def scalars_of(buffer: Buffer) -> list[Buffer]:
    """The buffers that hold its run-time lengths."""
    return [value.buffer for value in extent_values(buffer.shape) if isinstance(value, Load)]


@dataclass(eq=False)
class Repeat(Step):
    """Runs `body` `length` times, or else `count` times, unless it leaves `flag` false before that.

    As a step begins, `counter` is how many have begun, and `index` is the step's index.
    """

    counter: Buffer
    index: Buffer
    length: int | None
    reverse: bool
    body: list[Step] = field(default_factory=list)
    count: Buffer | None = None
    flag: Buffer | None = None

    @property
    def blocks(self) -> list[list[Step]]:
        return [self.body]

    @property
    def iterations(self) -> int:
        """The number of steps, or a guess if that is known only at run time."""
        return _USUAL_STEPS if self.length is None else self.length

    @property
    def work(self) -> int:
        return 1 + self.iterations * (1 + sum(step.work for step in self.body))


@dataclass(eq=False)
class Branch(Step):
    """Runs the block that `selector`, clamped to their range, picks."""

    selector: Buffer
    branches: list[list[Step]]

    @property
    def blocks(self) -> list[list[Step]]:
        return self.branches


@dataclass
class Plan:
    """`segments` cut the steps into runs short enough to compile as one function each.

    After the program's own inputs comes a scalar for each of their run-time lengths. An output that
    has such lengths is what `Export` writes. One that replaces an input is not among `outputs`.
    """

    inputs: list[Buffer]
    outputs: list[Buffer]
    segments: list[list[Step]]
    arena_bytes: int
    heap_blocks: int
    # For each buffer in the arena, the first and last step that needs it, counted as by `walk`.
    lifetimes: dict[Buffer, tuple[int, int]]
    # What to do after a step has failed, to restore the inputs.
    rollback: list[Step]

    @property
    def steps(self) -> list[Step]:
        return [step for segment in self.segments for step in segment]


def walk(steps: Sequence[Step]) -> Iterator[Step]:
    """Every step, each before those within it."""
    for step in steps:
        yield step
        for block in step.blocks:
            yield from walk(block)


def storage(buffer: Buffer) -> Buffer:
    """The buffer that owns the memory."""
    while isinstance(buffer, BufferWindow):
        buffer = buffer.parent
    return buffer


def is_shared(buffer: Buffer) -> bool:
    """Whether the buffer exists outside a kernel."""
    return buffer.role not in (Role.PRIVATE, Role.REGISTER)
