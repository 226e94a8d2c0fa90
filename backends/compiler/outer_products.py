"""Turns a loop's running sum of thin products into one matrix product after it.

That is how the gradient of a recurrent layer's weights arises: an outer product in every step.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from fnad.core.primitive import Rule
from fnad.core.program import Node, Program, Var
from fnad.core.types import Value
from fnad.primitives.arithmetic import add
from fnad.primitives.contraction import contract, parse, unused_labels
from fnad.primitives.control import Loop
from fnad.primitives.shapes import transpose

# Keeping every step's factors must not take unbounded memory.
_MOST_KEPT_BYTES = 256 << 20


def loop_gathering_products(apply: Rule, args: Sequence[Value], it: Loop) -> list[Value]:
    """`apply` a loop, with the products that are only added to a carry taken out of its body."""
    body = it.body
    if it.length is None:
        return list(apply(*args, **vars(it)))
    makers = body.makers
    uses = Counter([*(var for node in body.nodes for var in node.inputs), *body.outputs])
    outputs = list(body.outputs)
    gathered: list[tuple[int, Node]] = []
    operands = {result: operand for operand, result in it.carry_positions()}
    for number, operand in operands.items():
        total = body.inputs[operand]
        terms = _terms(outputs[number], makers, uses)
        products = [_product(term, makers, uses) for term in terms if term is not total]
        if uses[total] != 1 or total not in terms or any(uses[term] != 1 for term in terms):
            continue
        if all(node and _is_thin_product(node, total, it.length) for node in products):
            outputs[number] = total
            gathered += [(number, node) for node in products if node]
    factors = [var for _, node in gathered for var in node.inputs]
    end = len(outputs) - it.n_joined
    outputs[end:end] = factors
    results = list(
        apply(*args, **vars(replace(it, body=Program(body.inputs, body.nodes, outputs))))
    )
    stacks = iter(results[end : end + len(factors)])
    del results[end : end + len(factors)]
    for number in {number for number, _ in gathered}:
        results[number] = args[operands[number]]
    for number, node in gathered:
        left, right, out = parse(node.params["spec"])[:3]
        time = unused_labels(node.params["spec"], 1)
        product = contract(next(stacks), next(stacks), spec=f"{time}{left},{time}{right}->{out}")
        results[number] = results[number] + product
    return results


def _terms(root: Var, makers: dict[Var, Node], uses: Counter[Var]) -> list[Var]:
    """The terms of a tree of additions that nothing else uses."""
    terms, pending = [], [root]
    while pending:
        var = pending.pop()
        node = makers.get(var)
        if node and node.primitive is add and uses[var] == 1:
            pending += node.inputs
        else:
            terms.append(var)
    return terms


def _product(term: Var, makers: dict[Var, Node], uses: Counter[Var]) -> Node | None:
    """The contraction that makes `term`, with any transposition after it folded in."""
    node = makers.get(term)
    if node and node.primitive is transpose and uses[node.inputs[0]] == 1:
        inner = _product(node.inputs[0], makers, uses)
        if inner is None:
            return None
        left, right, out = parse(inner.params["spec"])[:3]
        spec = f"{left},{right}->{''.join(out[axis] for axis in node.params['axes'])}"
        return Node(contract, inner.inputs, {"spec": spec}, node.outputs)
    return node if node and node.primitive is contract else None


def _is_thin_product(node: Node, total: Var, length: int) -> bool:
    if node.outputs[0].type != total.type:
        return False
    kept = sum(var.type.nbytes for var in node.inputs)
    return kept <= total.type.nbytes and kept * length <= _MOST_KEPT_BYTES
