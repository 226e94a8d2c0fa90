"""What passes between the writer of a plan and a routine that emits one of its operations."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fnad.backends.llvm.builder import IRFunction, IRValue
from fnad.core.program import Node


@dataclass
class CallSite:
    """What a routine needs to emit one node. Buffers are in C order, and inputs are read-only."""

    function: IRFunction
    node: Node
    inputs: Sequence[IRValue]
    outputs: Sequence[IRValue]
    # The shapes of the inputs, of which some lengths may be known only at run time.
    shapes: Sequence[Sequence[IRValue]]
    # Aligned workspace of so many bytes, valid during the call.
    scratch: Callable[[int], IRValue]
    # Ends the compiled code with `make_error()` if the condition holds.
    fail_if: Callable[[IRValue, Callable[[], Exception]], None]


# A routine emits its node and returns True, or emits nothing and returns False.
Routine = Callable[[CallSite], bool]
