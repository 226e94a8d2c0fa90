"""Runs a program on a batch of which only some examples, or *lanes*, are active.

That is what becomes of a branch, or of a loop's body, whose condition `vmap` has batched. The
inactive lanes are computed too, but must not raise, hang, print or put a NaN into a derivative.
There are two ways to ensure that. Simple operations are *predicated*: in those lanes, an operand
that could make them raise is replaced by a harmless one. For any other program, the inactive lanes
are given the operands of an active one.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fnad.core.program import Node, Program, replay
from fnad.core.types import BOOL, INDEX, ArrayType, Operand, Value
from fnad.primitives.control import cond
from fnad.primitives.gathering import gather
from fnad.primitives.logic import cast, where
from fnad.primitives.reductions import argmax, reduce_max
from fnad.primitives.shapes import full_like, reshaped, stop_gradient
from fnad.transforms.batching.trace import batch_values
from fnad.transforms.control.programs import Flags, build, per_program, with_batch


def select_lanes(active: Value, x: Value, otherwise: Value) -> Value:
    """`where`, along the first axis of `x`."""
    return where(reshaped(active, (*active.shape, *[1] * (x.ndim - 1))), x, otherwise)


def any_lane(active: Value) -> Value:
    """Whether there is an active lane."""
    return reduce_max(active, axes=(0,)) if active.size else full_like(ArrayType((), BOOL), False)


def predicated(program: Program, active: Value, *args: Value) -> list[Value]:
    """Replay one lane of a program that has no subprograms, so that it raises only if `active`."""

    def visit(node: Node, operands: list[Value]) -> Sequence[Value]:
        def choose(x: Value, harmless: Operand) -> Value:
            return cast(where(active, x, harmless), x.dtype)

        safe_operands = node.primitive.safe_operands
        return replay(
            node, safe_operands(choose, *operands, **node.params) if safe_operands else operands
        )

    with np.errstate(all="ignore"):
        return program.interpret(args, visit)


def can_be_predicated(node: Node) -> bool:
    """Whether a node is harmless on any values, once `predicated` has replaced the risky ones."""
    primitive = node.primitive
    always_has_effects = primitive.has_effects and not primitive.safe_operands
    has_own_backward_pass = primitive.is_differentiable and not primitive.vjp
    is_simple = node.has_fixed_shapes and not any(node.subprograms())
    return is_simple and not (always_has_effects or has_own_backward_pass)


def keeps_lanes_apart(node: Node) -> bool:
    """Whether masks keep a NaN in an inactive lane out of the node's derivative."""
    primitive = node.primitive
    return bool(primitive.signature or primitive.moves or primitive.picks or not primitive.vjp)


def with_stand_ins(active: Value, args: Sequence[Value], batched: Flags) -> list[Value]:
    """Fill the inactive lanes from an active one, so that they can do nothing that it does not."""
    lane = argmax(active, axis=0)
    return [
        select_lanes(active, x, gather(stop_gradient(x), lane, axes=(0,))) if flag else x
        for x, flag in zip(args, batched)
    ]


@per_program
def _zeros_for(program: Program) -> Program:
    return build(lambda *_: [full_like(t, 0) for t in program.output_types], program.input_types)


def on_active_lanes(
    branch: Program, active: Value, args: Sequence[Value], batched: Flags
) -> list[Value]:
    """A branch's results in the active lanes. The others neither raise, hang nor spread a NaN."""
    if all(can_be_predicated(n) and keeps_lanes_apart(n) for n in branch.nodes):
        # Every rule here passes masks on, so the `where` that selects the results keeps a NaN in an
        # inactive lane out of the derivative. This way needs no branch, and all of it can fuse.
        pairs = batch_values(lambda *xs: predicated(branch, *xs), [active, *args], [True, *batched])
        return [x if flag else reshaped(x, (1, *x.shape)) for x, flag in pairs]
    mapped, flags = with_batch(active.size)(branch, batched, ())
    operands = with_stand_ins(active, args, batched) if active.size else args
    outs = cond(cast(any_lane(active), INDEX), *operands, branches=(_zeros_for(mapped), mapped))
    return [x if flag else reshaped(x, (1, *x.shape)) for x, flag in zip(outs, flags)]
