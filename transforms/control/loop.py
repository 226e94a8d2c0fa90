"""The rules of `loop`. Forward mode transforms the body, and the loop stays one loop."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fnad.core.types import Value
from fnad.primitives.control import Loop, loop
from fnad.transforms.control.loop_batching import batch
from fnad.transforms.control.loop_reversal import value_and_pullback
from fnad.transforms.control.programs import (
    carry_fixpoint,
    interleaved,
    present,
    separated,
    with_tangents,
)


def _value_and_tangent(tangents: Sequence[Value], *args: Value, **params: Any) -> Any:
    it = Loop(**params)
    body, inputs, outputs = carry_fixpoint(with_tangents, it, present(tangents))
    pushed = it.with_body(body, *[[1 + flag for flag in flags] for flags in (inputs, outputs)])
    return separated(pushed(*interleaved(args, tangents, inputs)), outputs)


loop.define(
    value_and_pullback=value_and_pullback, value_and_tangent=_value_and_tangent, batch=batch
)
