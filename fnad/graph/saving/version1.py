"""Reads the two kinds of loop of format version 1, `scan` and `while`, as a `loop`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from fnad.core.errors import InvalidProgramError
from fnad.core.program import Node, Program, Var, require_types, split
from fnad.core.source import Source
from fnad.core.tracing import Params
from fnad.core.types import ArrayType, Value
from fnad.primitives.control import COUNT, ENDLESS, PREDICATE, Loop
from fnad.primitives.logic import where
from fnad.storage.plain import malformed
from fnad.transforms.control.programs import build

OfValues = Callable[..., Sequence[Value]]


def _require_parameters(name: str, params: Params, **kinds: type) -> None:
    if params.keys() != kinds.keys():
        raise InvalidProgramError(f"{name} takes the parameters {sorted(kinds)}")
    for key, value in params.items():
        if type(value) is not kinds[key] or (type(value) is int and not 0 <= value < ENDLESS):
            raise malformed(f"the parameter {key} of {name}", value)


def _scan(params: Params, types: Sequence[ArrayType]) -> OfValues:
    """`scan(*consts, *carries, *xs)` gave `(*carries, *ys)`. Its body had no index."""
    _require_parameters(
        "scan", params, body=Program, length=int, reverse=bool, n_consts=int, n_carries=int
    )
    body, length = params["body"], params["length"]
    step = build(lambda _, *args: [np.True_, *body(*args)], [COUNT, *body.input_types])
    it = replace(Loop(**params), body=step)
    return lambda *args: it(np.int64(length), *args)[1:]


def _while(params: Params, types: Sequence[ArrayType]) -> OfValues:
    """`while(*consts, *carries)` gave the carries. Its `cond` checked any `max_steps` itself."""
    params = {key: value for key, value in params.items() if key != "max_steps"}
    _require_parameters("while", params, cond=Program, body=Program, n_consts=int)
    cond, body, n_consts = params["cond"], params["body"], params["n_consts"]
    for program in (cond, body):
        require_types("the operands of a while loop", types, program.input_types)
    require_types("the results of a while loop's condition", cond.output_types, [PREDICATE])
    require_types("the results of a while loop's body", body.output_types, types[n_consts:])

    def step(_: Value, *args: Value) -> list[Value]:
        carries = body(*args)
        return [*cond(*split(args, n_consts)[0], *carries), *carries]

    it = Loop(build(step, [COUNT, *types]), n_consts, len(body.outputs))
    return lambda *args: it(where(*cond(*args), np.int64(ENDLESS), np.int64(0)), *args)[1:]


LOOPS = {"scan": _scan, "while": _while}


def loop_nodes(
    name: str,
    params: Params,
    operands: Sequence[Var],
    results: Sequence[Var],
    source: Source | None,
) -> list[Node]:
    """Today's operations for a loop of version 1, between the same variables."""
    types = [var.type for var in operands]
    program = build(LOOPS[name](params, types), types)
    require_types(f"the results of {name}", program.output_types, [var.type for var in results])
    renamed = dict(zip([*program.inputs, *program.outputs], [*operands, *results]))

    def rename(variables: Sequence[Var]) -> tuple[Var, ...]:
        return tuple(renamed.get(var, var) for var in variables)

    return [
        replace(node, inputs=rename(node.inputs), outputs=rename(node.outputs), source=source)
        for node in program.nodes
    ]
