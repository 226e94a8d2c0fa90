"""Structural zeros in the backward pass: cotangents that are zero by construction.

In `where(x > 0, sqrt(x), 0)`, the branch that is not taken gets the cotangent 0, which `sqrt` would
multiply by an infinite slope to give NaN. So that cotangent is `Masked`, and stays zero outside its
mask whatever multiplies it. A mask costs an array of its own, so it is kept only where it helps.
"""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from functools import cached_property
from typing import Any, overload

import numpy as np

from fnad.core.lengths import Length
from fnad.core.primitive import Cotangent, Masked, MultiResultPrimitive, Patch
from fnad.core.types import BOOL, ArrayType, Value
from fnad.primitives.logic import bitwise_and, where
from fnad.primitives.shapes import copy, full_like
from fnad.transforms.autodiff.recording import Entry, SavedPullback, result_count
from fnad.transforms.autodiff.singularities import Singularities


@overload
def unmasked(cotangent: Value | Masked) -> Value: ...
@overload
def unmasked(cotangent: Cotangent) -> Value | None: ...
def unmasked(cotangent: Cotangent) -> Value | None:
    """The cotangent's value, which is zero outside any mask that it has."""
    return cotangent.value if isinstance(cotangent, Masked) else cotangent


def pull_back_masked(entry: Entry, g: Masked) -> list[Cotangent | Patch]:
    """Apply an entry's `vjp` rule, and take the mask along if the primitive can."""
    primitive, params, args, out, parents, _ = entry
    assert primitive.vjp
    if not primitive.mask_vjp:
        return list(primitive.vjp(g.value, parents, out, *args, **params))
    # Whatever goes wrong outside the mask is discarded, so it must not warn.
    with contextlib.nullcontext() if primitive.linear else np.errstate(all="ignore"):
        cotangents = primitive.vjp(g.value, parents, out, *args, **params)
    masks = primitive.mask_vjp(g.mask, parents, out, *args, **params)
    masked: list[Cotangent | Patch] = []
    for parent, cotangent, mask in zip(parents, cotangents, masks):
        if not parent or cotangent is None:
            masked.append(None)
        elif type(cotangent) is Patch:
            masked.append(Patch(Masked(unmasked(cotangent.value), mask.value), cotangent.add_to))
        elif type(cotangent) is Masked:
            masked.append(Masked(cotangent.value, bitwise_and(cotangent.mask, mask)))
        else:
            value = cotangent if primitive.linear else where(mask, cotangent, 0)
            masked.append(Masked(value, mask))
    return masked


class MaskPolicy:
    """Decides, for one backward pass over a tape, which cotangents carry a mask.

    A `where` always offers one. The elements that a write replaced, or that no index read, are
    structural zeros too, but most programs are full of those. They get a *precautionary* mask only
    if a singular operation lies behind them, and that mask is dropped once it has been passed.
    """

    def __init__(self, tape: Sequence[Entry | None], keep_masks: bool) -> None:
        self._tape, self._keep_masks = tape, keep_masks
        self._precautionary: set[int] = set()

    @cached_property
    def _singularities(self) -> Singularities:
        return Singularities(self._tape)

    @cached_property
    def is_useful(self) -> list[bool]:
        """For each slot, whether a mask on it would reach an operation that can make a NaN."""
        useful = [self._keep_masks] * len(self._tape)
        for slot, entry in enumerate(self._tape):
            if entry is None:
                continue
            primitive, _, _, out, parents, _ = entry
            if primitive.multiple_results and (type(out) is SavedPullback or _reads_masks(entry)):
                count = result_count(entry)
                useful[slot : slot + count] = [True] * count
            else:
                upstream = not primitive.linear or any(useful[p] for p in parents if p)
                useful[slot] = bool(primitive.mask_vjp) and upstream
        return useful

    @cached_property
    def _reaching_a_reader(self) -> set[int]:
        """The slots from which a mask would reach a primitive that `reads_masks`."""
        slots: set[int] = set()
        for slot, entry in enumerate(self._tape):
            if entry is None:
                continue
            primitive, _, _, out, parents, _ = entry
            if primitive.multiple_results and _reads_masks(entry):
                slots.update(range(slot, slot + len(out)))
            elif slots and primitive.mask_vjp and not slots.isdisjoint(parents):
                slots.add(slot)
        return slots

    def before_write(self, slot: int, target: int, g: Value | Masked) -> Value | Masked:
        """The cotangent `g` of a write to the slot `target`, with a mask if the write needs one."""
        if isinstance(g, Masked) or target not in self._singularities:
            return g
        self._precautionary.add(slot)
        return Masked(g, copy(full_like(ArrayType(g.shape, BOOL), True)))

    def masks_unread(self, slot: int, patches: Sequence[Patch], whole: ArrayType) -> bool:
        """Whether the elements of a slot that none of its patches covers are to be masked."""
        if slot in self._reaching_a_reader:
            return True
        if any(type(patch.value) is Masked for patch in patches) and self.is_useful[slot]:
            return True
        covered = sum(unmasked(patch.value).size for patch in patches)
        leaves_gaps = type(covered) is Length or covered < whole.size
        if leaves_gaps and slot in self._singularities:
            self._precautionary.add(slot)
            return True
        return False

    def passed_on(self, slot: int, parents: Sequence[int], cotangents: list[Any]) -> list[Any]:
        """What a slot gives its operands, less the masks that have done their job."""
        if slot not in self._precautionary:
            return cotangents
        return list(map(self._kept_if_singular, parents, cotangents))

    def _kept_if_singular(self, slot: int, cotangent: Cotangent | Patch) -> Cotangent | Patch:
        if slot in self._singularities:
            self._precautionary.add(slot)
            return cotangent
        if isinstance(cotangent, Patch):
            return Patch(unmasked(cotangent.value), cotangent.add_to)
        return unmasked(cotangent)


def _reads_masks(entry: Entry) -> bool:
    return isinstance(entry[0], MultiResultPrimitive) and entry[0].reads_masks
