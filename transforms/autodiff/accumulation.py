"""The cotangent of each slot of a tape, summed over its uses as the backward pass meets them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from fnad.backends.placement import zeros_beside
from fnad.core.primitive import Cotangent, Masked, MultiResultPrimitive, Patch
from fnad.core.types import BOOL, ArrayType, Shaped, Value
from fnad.primitives.logic import bitwise_or, cast
from fnad.primitives.shapes import copy, full_like
from fnad.primitives.sums import unbroadcast
from fnad.transforms.autodiff.interception import intercepted_sum
from fnad.transforms.autodiff.masking import MaskPolicy, unmasked
from fnad.transforms.autodiff.recording import Entry


class CotangentSums:
    """A slot's sum is its dense part plus its patches."""

    def __init__(
        self, tape: Sequence[Entry | None], keep_masks: bool, is_intercepted: bool
    ) -> None:
        self._tape, self._keep_masks = tape, keep_masks
        self.plus: Callable[[Any, Any], Value] = intercepted_sum if is_intercepted else operator.add
        self.dense: list[Cotangent] = [None] * len(tape)
        # Reading a part of an array gives a patch. Those wait until the slot's sum is needed, and
        # then all go into one buffer, so that each costs only its own size.
        self.patches: dict[int, tuple[ArrayType, list[Patch]]] = {}
        # The slots whose dense part nothing else refers to, so that it can be overwritten.
        self.owned: set[int] = set()

    @cached_property
    def masks(self) -> MaskPolicy:
        return MaskPolicy(self._tape, self._keep_masks)

    @cached_property
    def turns(self) -> dict[int, int]:
        """For the slot of each operation that communicates, how many such came before it."""
        slots = [
            slot
            for slot, entry in enumerate(self._tape)
            if entry and isinstance(entry[0], MultiResultPrimitive) and entry[0].communicates
        ]
        return {slot: turn for turn, slot in enumerate(slots)}

    def add(self, slot: int, term: Value | Masked | Patch, operand: Shaped) -> None:
        """Add to a slot, summing over broadcast axes and casting to the dtype of its `operand`."""
        if isinstance(term, Patch):
            if slot not in self.patches:
                self.patches[slot] = ArrayType(operand.shape, operand.dtype), []
            self.patches[slot][1].append(term)
            return
        earlier, mask = self.dense[slot], None
        if isinstance(term, Masked):
            # A sum stays masked only while all of its terms are.
            if (earlier is None or type(earlier) is Masked) and self.masks.is_useful[slot]:
                mask = unbroadcast(term.mask, operand.shape)
            term = term.value
        if term.shape != operand.shape:
            term = unbroadcast(term, operand.shape)
        if term.dtype is not operand.dtype:
            term = cast(term, operand.dtype)
        if earlier is not None:
            self.owned.discard(slot)
            if mask is not None and isinstance(earlier, Masked):
                mask = bitwise_or(earlier.mask, mask)
            term = self.plus(unmasked(earlier), term)
        self.dense[slot] = term if mask is None else Masked(term, mask)

    def take(self, slot: int) -> Cotangent:
        """The whole cotangent of a slot, which is then forgotten."""
        total, self.dense[slot] = self.dense[slot], None
        return self._patched(slot, total) if slot in self.patches else total

    def _patched(self, slot: int, dense: Cotangent) -> Cotangent:
        model, patches = self.patches.pop(slot)
        own: Callable[[Any], Value] = (lambda buffer: buffer) if slot in self.owned else copy
        self.owned.add(slot)
        start = zeros_beside(model, unmasked(patches[0].value)) if dense is None else dense
        total = own(unmasked(start))
        for part, add_to in patches:
            total = add_to(total, unmasked(part))
        if isinstance(dense, Masked):
            mask = own(dense.mask)
        elif dense is None and self.masks.masks_unread(slot, patches, model):
            mask = copy(full_like(ArrayType(model.shape, BOOL), False))
        else:
            return total
        covered: Any = np.True_
        for part, add_to in patches:
            mask = add_to(mask, part.mask if isinstance(part, Masked) else covered)
        return Masked(total, mask)
