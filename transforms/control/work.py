"""Rough sizes of programs and their values, for choosing between two ways to the same result."""

from __future__ import annotations

import math

from fnad.core.lengths import Length
from fnad.core.program import Node, Program
from fnad.core.types import ArrayType, Shape
from fnad.primitives.control import Loop, loop
from fnad.primitives.in_place import writes
from fnad.primitives.slicing import key_shape

# What a length or a count that is known only at run time is taken to be. It is small, so that no
# choice pays for a whole array in the hope of many steps.
_GUESS = 32


def _guessed_product(shape: Shape) -> int:
    return math.prod(_GUESS if type(n) is Length else n for n in shape)


def guessed_size(type_: ArrayType) -> int:
    return _guessed_product(type_.shape)


def guessed_bytes(type_: ArrayType) -> int:
    return guessed_size(type_) * type_.dtype.itemsize


def guessed_steps(it: Loop) -> int:
    return max(_guessed_product((it.rows,)), 1)


def written_size(node: Node) -> int:
    """How many elements a write changes."""
    params = node.params
    if "axes" not in params:
        return _guessed_product(key_shape(params["key"]) if "key" in params else params["shape"])
    rest = tuple(
        n for axis, n in enumerate(node.inputs[0].type.shape) if axis not in params["axes"]
    )
    return max(guessed_size(var.type) for var in node.inputs[2:]) * _guessed_product(rest)


def elements_touched(program: Program) -> int:
    """How many elements one run reads or writes, if its writes are done in place."""
    return sum(map(_touched_by, program.nodes))


def _touched_by(node: Node) -> int:
    if node.primitive is loop:
        it = Loop.of(node)
        rows = sum(map(guessed_size, it.outputs(it.body.output_types).ys))
        return guessed_steps(it) * (elements_touched(it.body) + rows)
    if programs := list(node.subprograms()):
        return sum(map(elements_touched, programs))
    if writes(node):
        return written_size(node)
    if node.primitive.rearranges:
        return 1
    takes_a_part = node.primitive.linear and node.primitive.recomputed
    is_gather = node.primitive.safe_operands and node.primitive.moves
    variables = node.outputs if takes_a_part or is_gather else (*node.inputs, *node.outputs)
    return max((guessed_size(var.type) for var in variables), default=1)
