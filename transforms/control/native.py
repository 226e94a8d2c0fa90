"""Compiles the loops that are run outside jit, unless they are too short to repay that."""

from __future__ import annotations

from typing import Any

from fnad.backends import execution
from fnad.core.backend import FORWARD_OVERRIDES
from fnad.core.primitive import MultiResultPrimitive
from fnad.core.program import Program, all_nodes, evaluate, split
from fnad.core.types import ArrayType, RealArray, type_of
from fnad.primitives.control import scan, while_loop
from fnad.transforms.control.programs import build, per_program

# Running this many small operations one by one takes about as long as looking up compiled code.
_MOST_REPLAYED = 400
_WRAPPED = "the body of a loop that is being run as a program"


def _steps_worth_replaying(body: Program) -> int:
    nodes = list(all_nodes(body))
    if any(node.primitive in (scan, while_loop) for node in nodes):
        return 0
    return _MOST_REPLAYED // (len(nodes) + 1)


@per_program
def _alone(
    body: Program, /, loop: MultiResultPrimitive, types: tuple[ArrayType, ...], **params: Any
) -> Program:
    """A program that holds only this loop.

    Its body is marked. If the compiler leaves the loop to its forward rule, that must then run it
    rather than compile it again.
    """
    marked = Program(body.inputs, body.nodes, body.outputs)
    marked.derived[_WRAPPED] = True
    return build(lambda *args: loop(*args, body=marked, **params), types)


def _compiled(
    xp: Any, loop: MultiResultPrimitive, *args: RealArray, body: Program, **params: Any
) -> list[RealArray]:
    if _WRAPPED in body.derived:
        return loop.forward(xp, *args, body=body, **params)  # type: ignore[no-any-return]
    return execution.run(_alone(body, loop, tuple(map(type_of, args)), **params), *args)


def _scan(xp: Any, *args: RealArray, **params: Any) -> list[RealArray]:
    if params["length"] <= _steps_worth_replaying(params["body"]):
        return scan.forward(xp, *args, **params)  # type: ignore[no-any-return]
    return _compiled(xp, scan, *args, **params)


def _while(xp: Any, *args: RealArray, **params: Any) -> list[RealArray]:
    consts, carries = split(args, params["n_consts"])
    for _ in range(_steps_worth_replaying(params["body"])):
        if not evaluate(params["cond"], *consts, *carries)[0]:
            return carries
        carries = evaluate(params["body"], *consts, *carries)
    return _compiled(xp, while_loop, *consts, *carries, **params)


FORWARD_OVERRIDES.update({scan: _scan, while_loop: _while})
