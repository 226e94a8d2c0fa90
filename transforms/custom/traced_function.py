"""A user's function, traced once, for a solver to call many times and a rule to differentiate."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fnad.backends import execution
from fnad.core import trees
from fnad.core.program import Program, evaluate
from fnad.core.tracing import context, resume, running_traces
from fnad.core.trees import Tree
from fnad.core.types import ArrayType, RealArray, Value
from fnad.numpy.handles.convert import concrete, handle, read, wrap
from fnad.primitives.logic import cast
from fnad.transforms.autodiff.no_grad import no_grad
from fnad.transforms.boundary import Function, natural_form, outgoing
from fnad.transforms.control.bodies import Layout, trace_body
from fnad.transforms.frontend.crossing import call_user
from fnad.transforms.frontend.state.places import Elements
from fnad.transforms.frontend.state.session import current_session
from fnad.transforms.signatures import Dynamic

# Running this many operations one by one takes about as long as compiling a small program.
_MOST_REPLAYED = 10_000


@dataclass(frozen=True, eq=False)
class _Code:
    program: Program
    arguments: Layout
    results: Layout
    # Whether `jit` or `vmap` will solve many problems with it, so that compiling it surely pays.
    is_reused: bool
    # The user's own Python, if a solver must call that for its effects, such as keeping a log.
    with_effects: Function | None


class TracedFunction:
    """A pytree, whose leaves are the traced values that the function reached.

    In a transform, calling it applies its program. Outside, it runs that on plain arrays.
    """

    def __init__(self, code: _Code, captured: Sequence[Value]) -> None:
        self._code, self.captured, self._replayed = code, list(captured), 0
        self._types = code.arguments.types

    @property
    def program(self) -> Program:
        """It takes `captured`, and then the leaves of the arguments."""
        return self._code.program

    @property
    def result_types(self) -> Tree:
        return self._code.results.structure.unflatten(self._code.results.types)

    def over(self, captured: Sequence[Value]) -> TracedFunction:
        """The same function, with other values in the place of those that it reached."""
        return TracedFunction(self._code, captured)

    def __call__(self, *args: Any) -> Tree:
        code = self._code
        leaves: list[Any] = code.arguments.structure.flatten_up_to(args)  # type: ignore[arg-type]
        if not context.trace.scope.is_plain:
            values = [cast(read(x), t.dtype) for x, t in zip(leaves, self._types)]
            outs = code.program(*map(read, self.captured), *values)
            return code.results.structure.unflatten(outgoing(outs))
        if code.with_effects:
            return code.with_effects(*args)
        arrays = [np.asarray(x, t.dtype).reshape(t.shape) for x, t in zip(leaves, self._types)]
        found = self._run(*self.captured, *arrays)
        return code.results.structure.unflatten([y if y.shape else y[()] for y in found])

    def _run(self, *args: RealArray) -> list[RealArray]:
        self._replayed += len(self.program.nodes)
        if self._code.is_reused or self._replayed > _MOST_REPLAYED:
            return execution.run(self.program, *args)
        # A program has lost the `errstate` of its source, and does not warn once it is compiled.
        with np.errstate(all="ignore"):
            return [np.array(y) for y in evaluate(self.program, *args)]  # A solver may write to it.


trees.register_node(
    TracedFunction,
    lambda function: (function.captured, function._code, None),
    TracedFunction,
    is_stand_in=True,
)


def traced_function(function: Function, name: str, *types: Tree) -> TracedFunction:
    """Trace `function` for arguments of these types. Error messages say that `name` called it."""
    leaves, structure = trees.flatten(types)
    dynamic = [Dynamic(ArrayType(t.shape, t.dtype), natural_form(t)) for t in leaves]
    layout = Layout(structure, dynamic, "arguments", writable=True)
    is_reused = any(trace.hides_values for trace in running_traces())
    has_effects = False

    def on_tracers(args: Any) -> Tree:
        nonlocal has_effects
        result, region = _in_open_region(function, *args), current_session().regions[-1]
        undone = [key for key, (place, _) in region.journal.items() if type(place) is Elements]
        has_effects = bool(region.journal) and not is_reused
        for key in reversed(list(region.journal) if has_effects else undone):
            place, old = region.journal.pop(key)
            place.set(old)
        return result

    body = trace_body(on_tracers, name, layout)
    code = _Code(body.program, layout, body.results, is_reused, None)
    if has_effects:
        code = replace(code, with_effects=_on_known_values(function, name))
    return TracedFunction(code, body.captured)


def _in_open_region(function: Function, *args: Any) -> Tree:
    """Call it where it may write to arrays from outside, and give a copy of its result."""
    current_session().regions[-1].passes_writes = True
    return trees.map_leaves(lambda y: wrap(read(y)), function(*args))


def _on_known_values(function: Function, name: str) -> Callable[..., Tree]:
    """`function` on plain arrays, run where it is now, and with its derivatives dropped."""
    trace = context.trace

    def call(*args: Any) -> Tree:
        with resume(trace), no_grad():
            copies = [handle(np.array(x)) if np.ndim(x) else x for x in args]
            result = call_user(_in_open_region, function, *copies)
            return trees.map_leaves(lambda y: np.array(concrete(y, name))[()], result)

    return call
