"""Compiles the loops that are run outside jit, unless they are too short to repay that."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import Any

from fnad.backends import execution
from fnad.core.backend import FORWARD_OVERRIDES
from fnad.core.program import Program, all_nodes, evaluate
from fnad.core.types import RealArray
from fnad.primitives.control import Loop, loop
from fnad.transforms.control.programs import build, per_program

# Running this many small operations one by one takes about as long as looking up compiled code.
_MOST_REPLAYED = 400
_WRAPPED = "the body of a loop that is being run as a program"


def _steps_worth_replaying(body: Program) -> int:
    nodes = list(all_nodes(body))
    return (
        0 if any(node.primitive is loop for node in nodes) else _MOST_REPLAYED // (len(nodes) + 1)
    )


@per_program
def _alone(body: Program, it: Loop) -> Program:
    """A program that holds only this loop.

    Its body is marked. If the compiler leaves the loop to its forward rule, that must then run it
    rather than compile it again.
    """
    marked = Program(body.inputs, body.nodes, body.outputs)
    marked.derived[_WRAPPED] = True
    return build(replace(it, body=marked), it.operand_types)


def _run(xp: Any, *args: RealArray, **params: Any) -> list[RealArray]:
    it = Loop(**params)
    step, most = functools.partial(evaluate, it.body), _steps_worth_replaying(it.body)
    count = int(args[0]) if it.length is None else it.length
    if count <= most or _WRAPPED in it.body.derived:
        return it.interpret(xp, args, step)
    if it.may_leave_early and not it.body.has_effects:
        # It may end soon. If it does not, the steps that were tried are cheap to take again.
        found = it.interpret(xp, [most, *args[1:]], step)
        if found[0] < most:
            return found
    return execution.run(_alone(it.body, it), *args)


FORWARD_OVERRIDES[loop] = _run
