"""`checkpoint`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from fnad.core import trees
from fnad.core.errors import TracedValueError
from fnad.core.primitive import Primitive
from fnad.core.program import Node, Program, operand_types, replay
from fnad.core.staging import StagingTrace
from fnad.core.tracing import EVAL, Params, Trace, Tracer, context, without_derivatives
from fnad.core.trees import Tree
from fnad.core.types import Value
from fnad.numpy.handles.array import ARRAY
from fnad.numpy.handles.convert import is_traced, kind_of, read
from fnad.numpy.handles.sharing import base_of, home_of, steps_to, view_along
from fnad.numpy.handles.view_steps import Path
from fnad.primitives.shapes import tagged
from fnad.transforms.aliasing import Aliases, aliases_among, tie
from fnad.transforms.boundary import Function, outgoing, require_callable, transform
from fnad.transforms.control import call
from fnad.transforms.control.bodies import known_stays_known
from fnad.transforms.control.programs import build
from fnad.transforms.frontend.crossing import call_user, guard_arrays
from fnad.transforms.frontend.state.structures import is_handle
from fnad.transforms.objects import with_labels_opened
from fnad.transforms.signatures import Staged, describe
from fnad.transforms.tracebacks import Arguments, Result

# `policy(primitive, *operand types, **parameters)` says whether an operation's results are saved.
Policy = Callable[..., bool]


class _WithValue(Tracer):
    """A staged value, together with the real array that it stands for in this call."""

    __slots__ = ("staged", "value")

    def __init__(self, trace: Trace, staged: Value, value: Value) -> None:
        self.trace, self.staged, self.value = trace, staged, value
        self.shape, self.dtype = staged.shape, staged.dtype

    def primal(self) -> Value:
        return self.value


class _AlsoRunning(Trace):
    """Runs each operation as well as staging it, so that the function can branch on the results."""

    def staged_form(self, value: Value) -> Value:
        return value.staged if type(value) is _WithValue and value.trace is self else value

    def apply(self, primitive: Primitive, args: Sequence[Any], params: Params) -> Any:
        out = self.parent.apply(primitive, list(map(self.staged_form, args)), params)
        values = list(map(without_derivatives, args))
        if primitive.has_effects or any(isinstance(value, Tracer) for value in values):
            return out
        found = EVAL.apply(primitive, values, {k: v for k, v in params.items() if k != "donate"})
        join = self._join
        return list(map(join, out, found)) if primitive.multiple_results else join(out, found)

    def _join(self, staged: Value, value: Value) -> Value:
        return _WithValue(self, staged, value) if isinstance(staged, Tracer) else staged


class _Traced(NamedTuple):
    staged: Staged
    # By the position of a result: the array from outside that it is a view of, and the way there.
    views: dict[int, tuple[Any, Path]]
    aliases: Aliases


def _stage(fun: Function, arguments: Tree, *, with_values: bool) -> _Traced:
    """Trace a call. The program closes over the arguments, so those that are known stay known."""
    with StagingTrace("checkpoint") as staging:
        with _AlsoRunning("checkpoint") if with_values else Trace("checkpoint") as inner:
            args, kwargs = guarded = guard_arrays(arguments)
            pairs = zip(trees.flatten(guarded)[0], trees.flatten(arguments)[0])
            originals = {id(ours): theirs for ours, theirs in pairs}
            result = with_labels_opened(call_user(fun, *args, **kwargs))
            results, outs = describe(result, "checkpoint", read)
            leaves = results.dynamic_among(result)
            views = {i: view for i, x in enumerate(leaves) if (view := _view(x, originals, inner))}
            aliases = aliases_among([], [None if i in views else x for i, x in enumerate(leaves)])
        if isinstance(inner, _AlsoRunning):
            outs = list(map(inner.staged_form, outs))
        return _Traced(Staged(*staging.finish(outs), results), views, aliases)


def _view(x: Any, originals: dict[int, Any], inner: Trace) -> tuple[Any, Path] | None:
    if not (is_handle(x) and kind_of(x) is ARRAY) or any(s.is_traced for s in steps_to(x)):
        return None
    base = base_of(x)
    if id(base) in originals:
        return originals[id(base)], steps_to(x)
    return None if home_of(base) is inner or not is_traced(base) else (base, steps_to(x))


def _with_policy(program: Program, policy: Policy) -> Program:
    """`program`, with a tag on each result that `policy` would have saved."""

    def visit(node: Node, operands: list[Value]) -> Sequence[Value]:
        outs = replay(node, operands)
        is_saved = policy(node.primitive, *operand_types(node), **node.params)
        # What is quicker to compute than to load, such as a broadcast, is saved only by name.
        is_worth_it = node.primitive is tagged or not node.primitive.recomputed
        return [tagged(y, tag=None) for y in outs] if is_saved and is_worth_it else outs

    return build(lambda *args: program.interpret(args, visit), program.input_types)


@transform
def checkpoint(
    fun: Callable[Arguments, Result],
    *,
    prevent_cse: bool = True,
    policy: Policy | None = None,
    static_argnums: int | Sequence[int] = (),
    static_argnames: str | Sequence[str] = (),
) -> Callable[Arguments, Result]:
    """`fun`, of which reverse mode stores only the inputs, and computes the rest again.

    That saves memory for about one more evaluation of `fun`. Apply it to the layers of a deep
    model, or to the body of a `scan`. A `policy` from `fnad.checkpoint_policies` spares some
    operations, such as matrix products, from being repeated. To a policy, a loop or a branch in
    `fun` is one operation.

    Arguments that are not traced may be anything, and stay known. So JAX's `static_argnums`,
    `static_argnames` and `prevent_cse` are accepted, but change nothing.
    """
    if policy is not None:
        require_callable(policy, "The policy of checkpoint")

    def checkpointed(*args: Any, **kwargs: Any) -> Tree:
        if context.trace is EVAL:
            return fun(*args, **kwargs)
        stage = functools.partial(_stage, fun, (args, kwargs))
        try:
            traced = stage(with_values=False)
        except TracedValueError:
            if context.trace.staged:
                raise
            traced = None
        staged, views, aliases = traced or stage(with_values=True)
        program = _with_policy(staged.program, policy) if policy else staged.program
        with known_stays_known(staged.captured, program):
            outs = call.checkpoint(*staged.captured, program=program)
        results = outgoing(outs, [leaf.form for leaf in staged.results.dynamic])
        for position, view in views.items():
            results[position] = view_along(*view)
        tie(aliases, results, "checkpoint")
        return staged.results.fill(results)

    return checkpointed
