"""Traces a user's function of pytrees to a program, in as many attempts as that takes."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from fnad.core import trees
from fnad.core.source import user_stack
from fnad.core.staging import StagingTrace
from fnad.core.trees import Tree
from fnad.core.types import ArrayType, Value
from fnad.numpy.handles.python_errors import is_near_overflow
from fnad.transforms.boundary import Function, incoming, require_callable
from fnad.transforms.frontend.flow.forks import is_raised_by_user
from fnad.transforms.frontend.state.bets import Bet, Bets, Stake
from fnad.transforms.frontend.state.generators import is_generator
from fnad.transforms.frontend.state.places import Place
from fnad.transforms.frontend.state.session import current_session
from fnad.transforms.jit.attempts import Attempt
from fnad.transforms.jit.conclusion import Conclusion, TracedCall
from fnad.transforms.jit.staleness import ignoring_own_writes
from fnad.transforms.objects import is_users_object, opened
from fnad.transforms.signatures import Fixed, Signature, describe_leaves
from fnad.transforms.tracebacks import entry_point

Convert = Callable[[Any], "Value | ArrayType"]


def describe_arguments(
    arguments: Tree, lost: set[Bet], name: str, convert: Convert = incoming
) -> tuple[Signature, list[Value], list[Any]]:
    """The signature, values and leaves of `(args, kwargs)`. What lost bets are on is static."""
    leaves, structure = trees.flatten_in_order(
        arguments if Bet(Stake.OBJECT) in lost else opened(arguments)
    )
    paths = structure.paths() if lost and int in map(type, leaves) else None
    for i, leaf in enumerate(leaves):
        if type(leaf) is int:
            is_needed = paths and Bet(Stake.INTEGER, paths[i]) in lost
            leaves[i] = Fixed(leaf) if is_needed or is_near_overflow(leaf) else leaf
        elif is_users_object(leaf) or is_generator(leaf):
            leaves[i] = Fixed.by_identity(leaf)
    return *describe_leaves(leaves, structure, name, convert, "call"), leaves


def stage_function(
    function: Function,
    arguments: Tree,
    name: str,
    lost: set[Bet] | None = None,
    convert: Convert = incoming,
    *,
    keeps_callers: bool = False,
) -> TracedCall:
    """Trace `function(*args, **kwargs)`, given that pair. `lost` gains the bets that did not pay.

    Only with `lost` is it traced to be run with all its effects, as by `jit`.
    """
    bets = Bets(True, lost) if lost is not None else Bets(False, {Bet(Stake.OBJECT)})
    state: list[Place] = []
    current_session().note_unseen([function])
    while True:
        signature, _, leaves = describe_arguments(arguments, bets.lost, name, convert)
        state = [place for place in state if Bet(Stake.STATE, place.key) not in bets.lost]
        with (
            ignoring_own_writes(function, *signature.static_values),
            StagingTrace(name) as trace,
            Attempt(trace, bets) as attempt,
        ):
            if keeps_callers:
                trace.callers_from = len(user_stack())
            try:
                args, kwargs = attempt.take_arguments(function, arguments, leaves, signature)
                attempt.take_state(state)
                result = attempt.call(function, args, kwargs)
                if not (found := attempt.new_state() if bets.has_effects else []):
                    traced = Conclusion(attempt, bets, result).staged(arguments, signature)
                    break
                state += found
            except Exception as error:
                if is_raised_by_user(error) and not attempt.session.unused_texts:
                    raise
                if not bets.blame(error, attempt.session.unused_texts.values()):
                    raise
            bets = bets.next_attempt()
    for source, message in bets.warnings.items():
        warnings.warn_explicit(message, UserWarning, *source)
    return traced


def ShapeDtypeStruct(shape: Iterable[int], dtype: Any) -> ArrayType:
    """A shape and a dtype, which stand for an array in `eval_shape` and `pure_callback`."""
    return ArrayType(tuple(map(operator.index, shape)), np.dtype(dtype))


@entry_point
def eval_shape(fun: Function, *args: Any, **kwargs: Any) -> Tree:
    """The shapes and dtypes of `fun(*args, **kwargs)`, without computing it.

    Each array of the result is replaced by an object with `shape`, `dtype`, `ndim` and `size`.
    Such an object, which `ShapeDtypeStruct` also makes, can stand for an argument too.
    """
    require_callable(fun, "eval_shape")
    convert = lambda leaf: leaf if isinstance(leaf, ArrayType) else incoming(leaf)
    staged = stage_function(fun, (args, kwargs), "eval_shape", convert=convert)
    staged.finish(True)
    return staged.results.fill([leaf.type for leaf in staged.results.dynamic])
