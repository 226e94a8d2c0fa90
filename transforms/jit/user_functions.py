"""Traces a user's function of pytrees to a program."""

from __future__ import annotations

from typing import Any

from fnad.core.staging import StagingTrace
from fnad.core.trees import Tree
from fnad.core.types import ArrayType
from fnad.numpy.handles.convert import read
from fnad.transforms.boundary import (
    Function,
    argument,
    call_user,
    incoming,
    require_callable,
)
from fnad.transforms.jit.frozen_draws import warning_of_frozen_draws
from fnad.transforms.jit.staleness import ignoring_own_writes
from fnad.transforms.signatures import Dynamic, Signature, Staged, describe, parameter_names
from fnad.transforms.tracebacks import entry_point


def stage_function(function: Function, arguments: Signature, name: str) -> Staged:
    """Trace `function`, given the signature of its `(args, kwargs)`."""
    with (
        ignoring_own_writes(function, *arguments.static_values),
        StagingTrace(name) as trace,
        warning_of_frozen_draws(name),
    ):
        inputs = [
            argument(trace.new_input(leaf.type, description), leaf.form)
            for leaf, description in zip(arguments.leaves, _descriptions(function, arguments))
            if isinstance(leaf, Dynamic)
        ]
        args, kwargs = arguments.fill(inputs)
        results, values = describe(call_user(function, *args, **kwargs), name, read)
        return Staged(*trace.finish(values), results)


def _descriptions(function: Function, arguments: Signature) -> list[str]:
    names = dict(enumerate(parameter_names(function)))
    return [f"argument `{names.get(path[1], path[1])}`" for path in arguments.structure.paths()]


@entry_point
def eval_shape(fun: Function, *args: Any, **kwargs: Any) -> Tree:
    """The shapes and dtypes of `fun(*args, **kwargs)`, without computing it.

    Each array of the result is replaced by an object with `shape`, `dtype`, `ndim` and `size`.
    Such an object can stand for an argument too.
    """
    require_callable(fun, "eval_shape")
    convert = lambda leaf: leaf if isinstance(leaf, ArrayType) else incoming(leaf)
    arguments, _ = describe((args, kwargs), "eval_shape", convert)
    results = stage_function(fun, arguments, "eval_shape").results
    return results.fill([leaf.type for leaf in results.dynamic])
