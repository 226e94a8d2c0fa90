"""Rough sizes of programs and their values, for choosing between two ways to the same result."""

from __future__ import annotations

import math
from collections.abc import Sequence

from fnad.core.lengths import RUN_TIME, Length
from fnad.core.program import Node, Program, Var, all_nodes
from fnad.core.types import ArrayType, Shape
from fnad.primitives.control import Loop, loop
from fnad.primitives.in_place import writes
from fnad.primitives.slicing import key_shape

# What a length or a count that is known only at run time is taken to be. It is small, so that no
# choice pays for a whole array in the hope of many steps.
_GUESS = 32


def _guessed_product(shape: Shape, guess: int) -> int:
    return math.prod(guess if type(n) is Length else n for n in shape)


def guessed_size(type_: ArrayType, guess: int = _GUESS) -> int:
    return _guessed_product(type_.shape, guess)


def guessed_bytes(type_: ArrayType, guess: int = _GUESS) -> int:
    return guessed_size(type_, guess) * type_.dtype.itemsize


def guessed_steps(it: Loop, guess: int = _GUESS) -> int:
    return max(_guessed_product((it.rows,), guess), 1)


def _lengths_given_to(node: Node) -> Sequence[Var]:
    """The operands that are a loop's count, or the run-time lengths of a result."""
    if node.primitive is loop:
        return node.inputs[:1]
    count = node.params["shape"].count(RUN_TIME) if node.primitive.sized_by_operands else 0
    return node.inputs[len(node.inputs) - count :]


def guess_within(it: Loop) -> int:
    """What to take the run-time lengths in a loop for.

    If they follow a loop's index, as in a triangular nest, they average half of a carried array.
    """
    forms = (var.form for node in all_nodes(it.body) for var in _lengths_given_to(node))
    if not any(unknown.limit for form in forms for unknown in form.terms):
        return _GUESS
    carries = it.outputs(it.body.output_types).carries
    return max([_GUESS, *(n // 2 for t in carries for n in t.shape if type(n) is not Length)])


def guessed_bytes_of(var: Var, program: Program, guess: int) -> int:
    """Unlike its type, this knows that a loop's joined result has a piece from each step."""
    node = program.makers.get(var)
    it = Loop.of(node) if node and node.primitive is loop else None
    if node and it and var in it.outputs(node.outputs).joined:
        piece = it.body.outputs[node.outputs.index(var)]
        return guessed_steps(it, guess) * guessed_bytes_of(piece, it.body, guess)
    return guessed_bytes(var.type, guess)


def written_size(node: Node, guess: int = _GUESS) -> int:
    """How many elements a write changes."""
    params = node.params
    if "axes" not in params:
        shape = key_shape(params["key"]) if "key" in params else params["shape"]
        return _guessed_product(shape, guess)
    rest = tuple(
        n for axis, n in enumerate(node.inputs[0].type.shape) if axis not in params["axes"]
    )
    places = max(guessed_size(var.type, guess) for var in node.inputs[2:])
    return places * _guessed_product(rest, guess)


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
