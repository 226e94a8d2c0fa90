"""Chooses which forward values to save for a backward pass, and which to compute again.

Each value has a price for saving it, and each operation one for repeating it. The cheapest choice
is a minimum cut between the inputs of the forward pass and the values that the backward pass reads.
Prices are in bytes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping, Sequence

from fnad.core.lengths import is_fixed
from fnad.core.program import Constant, Node, Program, Var
from fnad.transforms.control.min_cut import SINK, SOURCE, source_side
from fnad.transforms.control.work import guessed_bytes, guessed_size

NEVER = math.inf
Repetition = Callable[[Node], float]

# Saving one float64 takes about as long as 32 cheap operations on it.
_PRICE_OF_CHEAP_ELEMENT = 1 / 4
# An input of unknown length may be huge, though a step reads little of it.
_PRICE_OF_UNKNOWN_INPUT = 1 << 24


def price_of_input(var: Var) -> float:
    return var.type.nbytes if is_fixed(var.type.shape) else _PRICE_OF_UNKNOWN_INPUT


def if_cheap(node: Node) -> float:
    """The price of repeating an operation, when only those that cost less than a load may be."""
    if node.has_effects or not node.primitive.recomputed:
        return NEVER
    is_view = node.primitive.moves and not node.primitive.signature
    return _PRICE_OF_CHEAP_ELEMENT * (1 if is_view else guessed_size(node.outputs[0].type))


def at_any_cost(node: Node) -> float:
    """The price of repeating an operation, when memory matters more than time.

    It is less than the size of its operands, so only a result much smaller than those is saved.
    """
    if node.has_effects or node.primitive.recomputed:
        return if_cheap(node)
    if node.primitive.overwrites or any(node.subprograms()):
        return 2 * _PRICE_OF_CHEAP_ELEMENT
    return max(guessed_size(var.type) for var in (*node.inputs, *node.outputs)) / 2


def choose_residuals(
    nodes: Sequence[Node], wanted: Iterable[Var], prices: Mapping[Var, float], repeat: Repetition
) -> set[Var]:
    """The cheapest values from which those `wanted` can be had.

    `prices` has each input of the nodes, and any other value whose price is not its size.
    """
    wanted = [var for var in wanted if not isinstance(var, Constant)]
    needed = dict.fromkeys(wanted)

    def edges() -> Iterator[tuple[Hashable, Hashable, float]]:
        # The vertex `var` stands for having it, and `(var,)` for having computed it.
        yield from ((var, SINK, NEVER) for var in wanted)
        made: set[Var] = set()
        unsaved: dict[Var, float] = {}
        for node in reversed(nodes):
            if results := [var for var in node.outputs if var in needed]:
                made.update(results)
                yield SOURCE, node, (price := repeat(node))
                yield from ((node, (var,), NEVER) for var in results)
                if node.primitive.picks and price < NEVER:
                    unsaved |= dict.fromkeys(results, NEVER)
                operands = [v for v in node.inputs if type(v) is not Constant and price < NEVER]
                needed.update(dict.fromkeys(operands))
                yield from ((var, node, NEVER) for var in operands)
        known = {**prices, **unsaved}
        for var in needed:
            yield (var,), var, known[var] if var in known else guessed_bytes(var.type)
            if var not in made:
                yield SOURCE, (var,), NEVER

    forward_only = source_side(edges())
    return {var for var in needed if (var,) in forward_only and var not in forward_only}


def recomputation(nodes: Sequence[Node], wanted: Sequence[Var], given: Container[Var]) -> Program:
    """The program that computes `wanted`. Its inputs are those of `given` that it needs."""
    live, repeated = dict.fromkeys(wanted), []
    for node in reversed(nodes):
        if any(var in live and var not in given for var in node.outputs):
            live.update(dict.fromkeys(node.inputs))
            repeated.append(node)
    made = {var for node in repeated for var in node.outputs}
    inputs = [var for var in live if var not in made and not isinstance(var, Constant)]
    return Program(inputs, repeated[::-1], wanted)
