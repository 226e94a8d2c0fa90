"""Where a derivative that a user asked for begins and ends, with masks only if it needs them."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from fnad.core.backend import DEVICE_BACKENDS, HOST_TYPES
from fnad.core.observing import OBSERVERS
from fnad.core.primitive import Primitive
from fnad.core.program import Node
from fnad.core.tracing import EVAL, Params, context, running_traces
from fnad.core.types import Value
from fnad.primitives.masks import ended, seeded
from fnad.transforms.autodiff.backward import backward
from fnad.transforms.autodiff.forward import ForwardTrace
from fnad.transforms.autodiff.recording import Entry, ReverseTrace
from fnad.transforms.batching.trace import BatchTracer

# A longer product would wake the threads of BLAS.
_LONGEST_DOTTED = 8192


@np.errstate(all="ignore")  # What goes wrong outside a mask is discarded, so it must not warn.
def gradients(
    tape: Sequence[Entry | None], seeds: Sequence[tuple[int, Value | None]], wanted: Sequence[int]
) -> list[Value | None]:
    """`backward` as a whole derivative, in which a structural zero does not turn into NaN."""
    if _can_be_tried(tape):
        found = backward(tape, seeds, wanted)
        if not any(map(_may_hold_nan, found)):
            return found
    return list(map(ended, backward(tape, [(slot, seeded(g)) for slot, g in seeds], wanted)))


def _can_be_tried(tape: Sequence[Entry | None]) -> bool:
    """Whether a pass without masks would show that it needed them, and could then be repeated."""
    if OBSERVERS or DEVICE_BACKENDS or context.trace.staged:
        return False
    # A derivative of this one may need the masks even if this one has no NaN.
    if context.trace is not EVAL and any(
        isinstance(trace, ForwardTrace | ReverseTrace) for trace in running_traces()
    ):
        return False
    for entry in tape:
        if entry and entry[0].multiple_results and not _has_own_rules(entry[0], entry[1]):
            return False
    return True


def _has_own_rules(primitive: Primitive, params: Params) -> bool:
    """Whether its derivative neither has effects nor runs a rule of the user's."""
    if primitive.has_effects or primitive.has_foreign_rules:
        return False
    programs = Node(primitive, (), params, ()).subprograms()
    return all(_has_own_rules(n.primitive, n.params) for each in programs for n in each.nodes)


def _may_hold_nan(x: Value | None) -> bool:
    if type(x) is np.ndarray and x.dtype.char in "fd" and x.size <= _LONGEST_DOTTED:
        return math.isnan(np.vdot(x, x))  # One call. Squares cannot cancel, even infinite ones.
    if x is None:
        return False
    while type(x) is BatchTracer:
        x = x.value
    if type(x) not in HOST_TYPES:  # It has a mask from an inner derivative, which is not its own.
        return True
    return bool(np.count_nonzero(np.isnan(x)) if x.shape else x != x)  # type: ignore[arg-type]
