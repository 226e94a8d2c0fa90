"""Reverse mode for a function of values: record it once, then pull cotangents back through it.

Whatever differentiates in reverse starts here: `grad`, loops, branches and custom functions.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from fnad.core.primitive import Cotangent
from fnad.core.types import Value
from fnad.transforms.autodiff.backward import backward
from fnad.transforms.autodiff.recording import Entry, ReverseTrace
from fnad.transforms.autodiff.seeding import gradients


@dataclass(slots=True)
class Recording:
    """One run of a function on a tape. The slot of a value that is not differentiated is 0."""

    tape: list[Entry | None]
    input_slots: list[int]
    outputs: list[Value]
    output_slots: list[int]

    @property
    def active(self) -> tuple[bool, ...]:
        """For each output, whether it depends on a differentiated input."""
        return tuple(map(bool, self.output_slots))

    def pull_back(self, gs: Iterable[Cotangent], sums: Iterable[Cotangent] = ()) -> list[Cotangent]:
        """The inputs' cotangents from the outputs', added to any `sums` that they have so far.

        This is one step of a derivative that has begun already, as in the rule of a loop.
        """
        seeds = [*zip(self.output_slots, gs), *zip(self.input_slots, sums)]
        return backward(self.tape, seeds, self.input_slots)

    def gradients(self, seeds: Iterable[Cotangent]) -> list[Cotangent]:
        """The inputs' cotangents, as a derivative that begins and ends here."""
        return gradients(self.tape, list(zip(self.output_slots, seeds)), self.input_slots)


def record(
    function: Callable[..., Iterable[Value]],
    args: Sequence[Value],
    needs: Iterable[bool],
    trace: ReverseTrace | None = None,
) -> Recording:
    """Run `function(*args)` under `trace`, or a new one, differentiating the flagged arguments."""
    with trace or ReverseTrace("grad") as trace:
        inputs, input_slots, outputs, output_slots = [], [], [], []
        for x, needed in zip(args, needs):
            input_slots.append(len(trace.tape) if needed else 0)
            inputs.append(trace.new_input(x) if needed else x)
        for value, slot in map(trace.split, function(*inputs)):
            outputs.append(value)
            output_slots.append(slot)
    return Recording(trace.tape, input_slots, outputs, output_slots)
