"""The backward pass: takes cotangents from the end of a tape to its start.

For each entry, last first, it calls the primitive's `vjp` rule on the result's cotangent, and adds
what that gives to the operands' cotangents. `accumulation` holds those sums.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from numpy import float64

from fnad.backends.device_rules import all_on_host
from fnad.backends.placement import transfer
from fnad.core.backend import DEVICE_BACKENDS
from fnad.core.observing import OBSERVERS
from fnad.core.primitive import Cotangent, MultiResultPrimitive
from fnad.core.tracing import context, resume
from fnad.primitives.shapes import copy
from fnad.transforms.autodiff.accumulation import CotangentSums
from fnad.transforms.autodiff.interception import intercepted
from fnad.transforms.autodiff.recording import Entry, SavedPullback, result_count

# Removes and gives the cotangent that the operand at a position has so far.
Take = Callable[[int], Cotangent]


class Accumulating(NamedTuple):
    """A pullback that may take over its operands' sums so far, in order to add to them in place.

    It is called as `function(gs, take)`, and its results include whatever it has taken.
    """

    function: Callable[[Sequence[Cotangent], Take], Sequence[Cotangent]]


def backward(
    tape: Sequence[Entry | None], seeds: Iterable[tuple[int, Cotangent]], wanted: Sequence[int]
) -> list[Cotangent]:
    """The cotangents of the slots `wanted`, given `seeds` for others. The tape is not changed."""
    seeds = list(seeds)
    on_device = bool(DEVICE_BACKENDS) and _may_use_a_device(tape, seeds)
    is_intercepted = on_device or bool(OBSERVERS)
    if is_intercepted:
        tape = [entry and (intercepted(entry[0], on_device), *entry[1:]) for entry in tape]
    sums = CotangentSums(tape, is_intercepted)
    last = 0
    for slot, seed in seeds:
        if slot and seed is not None:
            sums.add(slot, seed, seed)
            last = max(last, slot)
    found = dict.fromkeys(wanted)
    # An eager gradient spends most of its time in this loop. So the usual case, a dense cotangent
    # of the right type, is handled here with no call but the rule's.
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
                cotangents = _pull_back_several_results(entry, slot, sums)
            elif slot in patches or slot in owned or primitive.overwrites:
                cotangents = _pull_back_in_place(entry, slot, sums)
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
    return list(map(found.__getitem__, wanted))


def _may_use_a_device(tape: Sequence[Entry | None], seeds: Sequence[tuple[int, Cotangent]]) -> bool:
    entries = list(filter(None, tape))
    values = [entry[3] for entry in entries] + [g for _, g in seeds if g is not None]
    return not all_on_host(values) or any(entry[0] is transfer for entry in entries)


def _pull_back_several_results(entry: Entry, slot: int, sums: CotangentSums) -> Any:
    primitive, params, args, out, parents, _ = entry
    assert isinstance(primitive, MultiResultPrimitive)
    gs = [sums.take(slot + i) for i in range(result_count(entry))]
    if all(g is None for g in gs):
        return ()
    if type(out) is SavedPullback:
        if isinstance(out.pullback, Accumulating):
            return out.pullback.function(gs, lambda position: sums.take(parents[position]))
        return out.pullback(gs)
    assert primitive.vjp
    if primitive.communicates:
        params = {**params, "turn": sums.turns[slot]}
    return primitive.vjp(gs, parents, out, *args, **params)


def _pull_back_in_place(entry: Entry, slot: int, sums: CotangentSums) -> Any:
    """Apply a rule to a cotangent that has patches, or whose buffer may be reused.

    The rule of a write changes its cotangent in place. So that must be a buffer which nothing else
    refers to, and which the operand's slot then owns in its turn: a chain of writes is pulled back
    with one copy in all.
    """
    primitive, params, args, out, parents, _ = entry
    assert primitive.vjp
    g = sums.take(slot)
    if g is None:
        return ()
    if primitive.overwrites and slot not in sums.owned:
        g = copy(g)
    cotangents = primitive.vjp(g, parents, out, *args, **params)
    hands_on_buffer = primitive.overwrites or (primitive.rearranges and slot in sums.owned)
    if hands_on_buffer and parents[0] and sums.dense[parents[0]] is None:
        sums.owned.add(parents[0])
    return cotangents
