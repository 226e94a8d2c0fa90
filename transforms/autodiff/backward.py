"""Reverse mode, going back: takes cotangents from the end of a tape to its start."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy import float64

from fnad.backends.device_rules import all_on_host
from fnad.backends.placement import transfer, zeros_beside
from fnad.core.backend import DEVICE_BACKENDS
from fnad.core.observing import OBSERVERS
from fnad.core.primitive import Cotangent, Masked, Patch
from fnad.core.tracing import context, resume
from fnad.core.types import BOOL, ArrayType, Value
from fnad.primitives.logic import bitwise_and, bitwise_or, cast, where
from fnad.primitives.reductions import unbroadcast
from fnad.primitives.shapes import copy, full_like
from fnad.transforms.autodiff.interception import intercepted, intercepted_sum
from fnad.transforms.autodiff.recording import Entry, SavedPullback
from fnad.transforms.autodiff.singularities import Singularities

# Removes and gives the cotangent that the operand at a position has so far.
Take = Callable[[int], Cotangent]


class Accumulating(NamedTuple):
    """A pullback `function(g, take)`, whose results include whatever it has taken."""

    function: Callable[[Sequence[Cotangent], Take], Sequence[Cotangent]]


def unmasked(cotangent: Cotangent) -> Value:
    return cotangent.value if type(cotangent) is Masked else cotangent


def backward(
    tape: Sequence[Entry | None],
    seeds: Iterable[tuple[int, Cotangent]],
    wanted: Sequence[int],
    *,
    keep_masks: bool = False,
) -> list[Cotangent]:
    """The cotangents of the slots `wanted`, given `seeds` for others. The tape is not changed.

    Results are `Masked` only with `keep_masks`, for a caller that goes further back.
    """
    seeds = list(seeds)
    on_device = bool(DEVICE_BACKENDS) and _may_use_a_device(tape, seeds)
    if on_device or OBSERVERS:
        tape = [entry and (intercepted(entry[0], on_device), *entry[1:]) for entry in tape]
    sums = _Sums(tape, keep_masks, on_device)
    last = 0
    for slot, seed in seeds:
        if slot and seed is not None:
            sums.add(slot, seed, unmasked(seed))
            last = max(last, slot)
    found = dict.fromkeys(wanted)
    dense, patches, owned, plus = sums.dense, sums.patches, sums.owned, sums.plus
    with resume(context.trace):
        for slot in range(last, 0, -1):
            if slot in found:
                found[slot] = dense[slot] = sums.take(slot) if slot in patches else dense[slot]
                owned.discard(slot)
            if (entry := tape[slot]) is None:
                continue
            primitive, params, args, out, parents, source = entry
            if source:
                context.source = source
            g = dense[slot]
            if primitive.multiple_results:
                cotangents = _pull_back_several(entry, slot, sums)
            elif type(g) is Masked or slot in patches or slot in owned or primitive.overwrites:
                cotangents = _pull_back_with_care(entry, slot, sums)
            elif g is None:
                continue
            else:
                dense[slot] = None
                vjp: Any = primitive.vjp
                if params or len(args) > 2:
                    cotangents = vjp(g, parents, out, *args, **params)
                elif len(args) == 2:  # Unpacking arguments takes longer than most rules do.
                    cotangents = vjp(g, parents, out, args[0], args[1])
                else:
                    cotangents = vjp(g, parents, out, args[0])
            for position, cotangent in enumerate(cotangents):
                if not (parent := parents[position]) or cotangent is None:
                    continue
                arg, earlier = args[position], dense[parent]
                fits = type(cotangent) is type(arg) and (
                    type(arg) is float64
                    or (cotangent.shape == arg.shape and cotangent.dtype is arg.dtype)
                )
                if fits and earlier is None:
                    dense[parent] = cotangent
                elif fits and type(earlier) is type(arg) and parent not in owned:
                    dense[parent] = plus(earlier, cotangent)
                else:
                    sums.add(parent, cotangent, arg)
    results = list(map(found.__getitem__, wanted))
    is_masked = not keep_masks and Masked in map(type, results)
    return list(map(unmasked, results)) if is_masked else results


def _may_use_a_device(tape: Sequence[Entry | None], seeds: Sequence[tuple[int, Cotangent]]) -> bool:
    entries = list(filter(None, tape))
    values = [entry[3] for entry in entries] + [unmasked(g) for _, g in seeds if g is not None]
    return not all_on_host(values) or any(entry[0] is transfer for entry in entries)


def _pull_back_several(entry: Entry, slot: int, sums: _Sums) -> Sequence[Cotangent]:
    primitive, params, args, out, parents, _ = entry
    gs = [
        sums.take(slot + i)
        for i in range(out.result_count if type(out) is SavedPullback else len(out))
    ]
    if all(g is None for g in gs):
        return ()
    if type(out) is not SavedPullback:
        gs = gs if primitive.reads_masks else list(map(unmasked, gs))
        params = {**params, "turn": sums.turns[slot]} if primitive.communicates else params
        return primitive.vjp(gs, parents, out, *args, **params)  # type: ignore[misc, no-any-return]
    if isinstance(out.pullback, Accumulating):
        return out.pullback.function(gs, lambda position: sums.take(parents[position]))
    return out.pullback(gs)  # type: ignore[no-any-return]


def _pull_back_with_care(entry: Entry, slot: int, sums: _Sums) -> Sequence[Cotangent]:
    """For a cotangent that has a mask or patches, or whose buffer is handed on."""
    primitive, params, args, out, parents, _ = entry
    g = sums.take(slot)
    if g is None:
        return ()
    if primitive.overwrites and slot not in sums.owned:
        g = Masked(*map(copy, g)) if type(g) is Masked else copy(g)
    if primitive.overwrites and type(g) is not Masked and parents[0] in sums.singularities:
        g = Masked(g, copy(full_like(ArrayType(g.shape, BOOL), True)))
        sums.guarded.add(slot)
    if type(g) is Masked:
        cotangents = _pull_back_masked(entry, g)
        if slot in sums.guarded:
            cotangents = list(map(sums.guard_or_unmask, parents, cotangents))
    else:
        cotangents = primitive.vjp(g, parents, out, *args, **params)  # type: ignore[misc]
    hands_on = primitive.overwrites or (primitive.rearranges and slot in sums.owned)
    if hands_on and parents[0] and sums.dense[parents[0]] is None:
        sums.owned.add(parents[0])
    return cotangents


def _pull_back_masked(entry: Entry, g: Masked) -> list[Cotangent]:
    primitive, params, args, out, parents, _ = entry
    assert primitive.vjp
    if not primitive.mask_vjp:
        return list(primitive.vjp(g.value, parents, out, *args, **params))
    # Whatever goes wrong outside the mask is discarded.
    with contextlib.nullcontext() if primitive.linear else np.errstate(all="ignore"):
        cotangents = primitive.vjp(g.value, parents, out, *args, **params)
    masks = primitive.mask_vjp(g.mask, parents, out, *args, **params)
    masked: list[Cotangent] = []
    for parent, cotangent, mask in zip(parents, cotangents, masks):
        if not parent or cotangent is None:
            masked.append(None)
        elif type(cotangent) is Patch:
            masked.append(Patch(Masked(cotangent.value, mask.value), cotangent.add_to))
        elif type(cotangent) is Masked:
            masked.append(Masked(cotangent.value, bitwise_and(cotangent.mask, mask)))
        else:
            value = cotangent if primitive.linear else where(mask, cotangent, 0)
            masked.append(Masked(value, mask))
    return masked


def _leave_gaps(patches: Sequence[Patch], whole: ArrayType) -> bool:
    """Whether they are surely too few to cover the array."""
    return sum(unmasked(patch.value).size for patch in patches) < whole.size


class _Sums:
    """The cotangent of each slot so far."""

    def __init__(self, tape: Sequence[Entry | None], keep_masks: bool, on_device: bool) -> None:
        self._tape, self._keep_masks = tape, keep_masks
        self.plus = intercepted_sum if OBSERVERS or on_device else operator.add
        self.dense: list[Cotangent] = [None] * len(tape)
        # Patches wait until the slot is read, and then all go into one buffer.
        self.patches: dict[int, tuple[ArrayType, list[Patch]]] = {}
        # The slots whose dense cotangent nothing else refers to, so that it can be overwritten.
        self.owned: set[int] = set()
        # The slots whose mask is there only for `singularities`, and goes no further than they do.
        self.guarded: set[int] = set()

    @cached_property
    def singularities(self) -> Singularities:
        return Singularities(self._tape)

    @cached_property
    def turns(self) -> dict[int, int]:
        """The order of the operations that communicate, by slot."""
        slots = [
            slot
            for slot, entry in enumerate(self._tape)
            if entry and getattr(entry[0], "communicates", 0)
        ]
        return {slot: turn for turn, slot in enumerate(slots)}

    def guard_or_unmask(self, slot: int, cotangent: Cotangent) -> Cotangent:
        """What an operand's slot gets from a `guarded` one."""
        if slot in self.singularities:
            self.guarded.add(slot)
            return cotangent
        if type(cotangent) is Patch:
            return Patch(unmasked(cotangent.value), cotangent.add_to)
        return unmasked(cotangent)

    @cached_property
    def _reports_unread(self) -> set[int]:
        """The slots from which a mask would reach a primitive that `reads_masks`."""
        slots: set[int] = set()
        for slot, entry in enumerate(self._tape):
            if entry is None:
                continue
            primitive, _, _, out, parents, _ = entry
            if getattr(primitive, "reads_masks", 0):
                slots.update(range(slot, slot + len(out)))
            elif slots and primitive.mask_vjp and not slots.isdisjoint(parents):
                slots.add(slot)
        return slots

    @cached_property
    def _needs_mask(self) -> list[bool]:
        """For each slot, whether a mask would reach an operation that can make a NaN."""
        needs = [self._keep_masks] * len(self._tape)
        for slot, entry in enumerate(self._tape):
            if entry is None:
                continue
            primitive, _, _, out, parents, _ = entry
            if type(out) is SavedPullback:
                needs[slot : slot + out.result_count] = [True] * out.result_count
            elif getattr(primitive, "reads_masks", 0):
                needs[slot : slot + len(out)] = [True] * len(out)
            else:
                upstream = not primitive.linear or any(needs[p] for p in parents if p)
                needs[slot] = bool(primitive.mask_vjp) and upstream
        return needs

    def add(self, slot: int, cotangent: Cotangent, operand: Value) -> None:
        """Add to a slot, summing over broadcast axes and casting to the dtype of its `operand`."""
        kind, mask = type(cotangent), None
        if kind is Patch:
            if slot not in self.patches:
                self.patches[slot] = ArrayType(operand.shape, operand.dtype), []
            self.patches[slot][1].append(cotangent)
            return
        if kind is Masked:
            cotangent, mask = cotangent
            survives = self.dense[slot] is None or type(self.dense[slot]) is Masked
            mask = unbroadcast(mask, operand.shape) if survives and self._needs_mask[slot] else None
        if cotangent.shape != operand.shape:
            cotangent = unbroadcast(cotangent, operand.shape)
        if cotangent.dtype is not operand.dtype:
            cotangent = cast(cotangent, operand.dtype)
        earlier = self.dense[slot]
        if earlier is not None:
            self.owned.discard(slot)
            both_masked = type(earlier) is Masked and mask is not None
            mask = bitwise_or(earlier.mask, mask) if both_masked else None
            cotangent = self.plus(unmasked(earlier), cotangent)
        self.dense[slot] = cotangent if mask is None else Masked(cotangent, mask)

    def take(self, slot: int) -> Cotangent:
        """The whole cotangent of a slot, which is then forgotten."""
        total, self.dense[slot] = self.dense[slot], None
        return self._patched(slot, total) if slot in self.patches else total

    def _patched(self, slot: int, dense: Cotangent) -> Cotangent:
        model, patches = self.patches.pop(slot)
        own: Callable[[Value], Value] = (lambda buffer: buffer) if slot in self.owned else copy
        self.owned.add(slot)
        start = zeros_beside(model, unmasked(patches[0].value)) if dense is None else dense
        total = own(unmasked(start))
        for part, add_to in patches:
            total = add_to(total, unmasked(part))
        if type(dense) is Masked:
            mask = own(dense.mask)
        elif dense is None and (
            slot in self._reports_unread
            or (any(type(p.value) is Masked for p in patches) and self._needs_mask[slot])
        ):
            mask = copy(full_like(ArrayType(model.shape, BOOL), False))
        elif dense is None and _leave_gaps(patches, model) and slot in self.singularities:
            mask = copy(full_like(ArrayType(model.shape, BOOL), False))
            self.guarded.add(slot)
        else:
            return total
        for part, add_to in patches:
            mask = add_to(mask, part.mask if type(part) is Masked else np.True_)
        return Masked(total, mask)
