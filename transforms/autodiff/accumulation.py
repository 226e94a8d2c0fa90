"""The cotangent of each slot of a tape, summed over its uses as the backward pass meets them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from fnad.backends.placement import zeros_beside
from fnad.core.primitive import Cotangent, MultiResultPrimitive, Patch
from fnad.core.types import ArrayType, Shaped, Value
from fnad.primitives.logic import cast
from fnad.primitives.shapes import copy
from fnad.primitives.sums import unbroadcast
from fnad.transforms.autodiff.interception import intercepted_sum
from fnad.transforms.autodiff.recording import Entry


class CotangentSums:
    """A slot's sum is its dense part plus its patches."""

    def __init__(self, tape: Sequence[Entry | None], is_intercepted: bool) -> None:
        self._tape = tape
        self.plus: Callable[[Any, Any], Value] = intercepted_sum if is_intercepted else operator.add
        self.dense: list[Cotangent] = [None] * len(tape)
        # Reading a part of an array gives a patch. Those wait until the slot's sum is needed, and
        # then all go into one buffer, so that each costs only its own size.
        self.patches: dict[int, tuple[ArrayType, list[Patch]]] = {}
        # The slots whose dense part nothing else refers to, so that it can be overwritten.
        self.owned: set[int] = set()

    @cached_property
    def turns(self) -> dict[int, int]:
        """For the slot of each operation that communicates, how many such came before it."""
        slots = [
            slot
            for slot, entry in enumerate(self._tape)
            if entry and isinstance(entry[0], MultiResultPrimitive) and entry[0].communicates
        ]
        return {slot: turn for turn, slot in enumerate(slots)}

    def add(self, slot: int, term: Value | Patch, operand: Shaped) -> None:
        """Add to a slot, summing over broadcast axes and casting to the dtype of its `operand`."""
        if isinstance(term, Patch):
            if slot not in self.patches:
                self.patches[slot] = ArrayType(operand.shape, operand.dtype), []
            self.patches[slot][1].append(term)
            return
        if term.shape != operand.shape:
            term = unbroadcast(term, operand.shape)
        if term.dtype is not operand.dtype:
            term = cast(term, operand.dtype)
        if (earlier := self.dense[slot]) is not None:
            self.owned.discard(slot)
            term = self.plus(earlier, term)
        self.dense[slot] = term

    def take(self, slot: int) -> Cotangent:
        """The whole cotangent of a slot, which is then forgotten."""
        total, self.dense[slot] = self.dense[slot], None
        return self._patched(slot, total) if slot in self.patches else total

    def _patched(self, slot: int, dense: Cotangent) -> Cotangent:
        model, patches = self.patches.pop(slot)
        total = zeros_beside(model, patches[0].value) if dense is None else dense
        if dense is None or slot not in self.owned:
            total = copy(total)
        self.owned.add(slot)
        for part, add_to in patches:
            total = add_to(total, part)
        return total
