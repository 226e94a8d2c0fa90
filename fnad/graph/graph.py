"""`Graph` and `trace`."""

from __future__ import annotations

import contextlib
import copy
import functools
import operator
import os
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fnad.backends.placement import all_moved
from fnad.backends.registry import CPU
from fnad.core import trees
from fnad.core.errors import ArgumentError, MutationError, UnsupportedError
from fnad.core.program import Program, Var, listing
from fnad.core.staging import stage
from fnad.core.tracing import Tracer
from fnad.core.trees import Tree
from fnad.drawing.drawable import Drawable
from fnad.graph.interface import Argument, Interface, bind
from fnad.graph.nodes import GraphNode, Variable, name_variables, show_nodes, show_variables
from fnad.graph.tidying import tidied
from fnad.numpy.handles.array import ARRAY
from fnad.numpy.handles.convert import handle
from fnad.numpy.handles.layout import unknown_unless_flat
from fnad.transforms.boundary import (
    Function,
    function_name,
    incoming,
    is_array_like,
    outgoing,
    require_callable,
)
from fnad.transforms.frontend.state.bets import LoopReport
from fnad.transforms.jit.conclusion import TracedCall
from fnad.transforms.jit.jitted import jit
from fnad.transforms.jit.user_functions import stage_function
from fnad.transforms.signatures import Staged, by_argument
from fnad.transforms.tracebacks import entry_point

if TYPE_CHECKING:
    from fnad.drawing.diagram import Diagram
    from fnad.graph.performance.plan import GraphPlan
    from fnad.graph.performance.profile import Profile

_MOST_LINES_IN_REPR = 60


class Graph(Drawable):
    """A traced computation, made by `fnad.trace` or `fnad.load`.

    Call it as you would the traced function, with arguments of the same structure, shapes and
    dtypes. It is compiled on the first call, and goes under any transform. `parameters` holds the
    arguments at `trainable_argnums`, which are saved with the graph.
    """

    # What became of the Python loops of the function. A file does not keep this.
    _loops: tuple[LoopReport, ...] = ()

    def __init__(self, program: Program, interface: Interface, parameters: Tree) -> None:
        self._program, self._interface = program, interface
        self.__name__ = interface.name
        self.parameters = parameters
        self._compiled = jit(functools.partial(_apply, program, interface))
        with contextlib.suppress(ValueError):  # `inspect` refuses names such as **{"a-b": 1}.
            self.__signature__ = interface.signature

    def __call__(self, /, *args: Any, **kwargs: Any) -> Tree:
        return self._compiled(*args, **kwargs)

    @functools.cached_property
    def _names(self) -> dict[Var, str]:
        inputs = [name for argument in self._interface.arguments for name in argument.input_names]
        return name_variables(self._program, inputs)

    @property
    def inputs(self) -> tuple[Variable, ...]:
        """The arrays among the arguments, each with its `name`, `shape` and `dtype`."""
        return show_variables(self._program.inputs, self._names)

    @property
    def outputs(self) -> tuple[Variable, ...]:
        """The arrays among the results."""
        return show_variables(self._program.outputs, self._names)

    @functools.cached_property
    def nodes(self) -> tuple[GraphNode, ...]:
        """The operations in order: `operation`, `operands`, `shape`, `dtype` and `source`."""
        return show_nodes(self._program, self._names)

    @entry_point
    def with_parameters(self, parameters: Tree) -> Graph:
        """The same computation, holding a copy of `parameters`. The compiled code is shared."""
        interface, result = self._interface, copy.copy(self)
        result.parameters = interface.parameters_from(interface.parameter_values(parameters))
        return result

    @entry_point
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the graph and its parameters to one file, for `fnad.load`.

        If that fails, a file that was there stays as it was.
        """
        from fnad.graph.saving import document

        document.save(path, self._program, self._interface, self.parameters)

    @entry_point
    def plan(self, kind: str = "cpu") -> GraphPlan:
        """The schedule that a call runs on a "cpu" or a "gpu", worked out without running it.

        It has `steps`, `loops`, `fallbacks`, `buffers`, `peak_bytes`, `parallel_groups`,
        `estimated_seconds` and `code()`.
        """
        from fnad.graph.performance.plan import GraphPlan

        return GraphPlan(self.__name__, self._program, self._loops, kind)

    @entry_point
    def profile(self, /, *args: Any, **kwargs: Any) -> Profile:
        """Call the graph several times with these arguments, and time each step of its plan.

        It runs where the arguments are. The result has `steps`, `total_seconds`, `total_bytes`,
        `uncompiled_seconds` and `speedup`.
        """
        from fnad.graph.performance.profile import Profile

        return Profile(self.__name__, self._program, self._interface.values(args, kwargs))

    def _diagram(self) -> Diagram:
        from fnad.graph.picture import graph_diagram

        return graph_diagram(self._program, self._interface)

    def __str__(self) -> str:
        return "\n".join(listing(self._program, dict(self._names), self.__name__))

    def __repr__(self) -> str:
        *lines, last = str(self).splitlines()
        if (hidden := len(lines) - _MOST_LINES_IN_REPR) > 0:
            lines[_MOST_LINES_IN_REPR:] = [f"  ... {hidden} more lines: print the graph to see all"]
        return "\n".join([*lines, last])


def _apply(program: Program, interface: Interface, /, *args: Any, **kwargs: Any) -> Tree:
    """Only jit calls this, so the arguments are checked just once for each signature."""
    outs = program(*interface.values(args, kwargs))
    results = interface.results
    return results.fill(outgoing(outs, [leaf.form for leaf in results.dynamic]))


def _with_constants(staged: Staged) -> Program:
    """The program, with the device arrays that it closed over as constants on the host."""
    program, constants = staged.program, all_moved(staged.captured, CPU)
    if not constants:
        return program
    return stage(lambda *args: program(*constants, *args), program.input_types[len(constants) :])[0]


def _stage_for_any_layout(fun: Function, arguments: Tree) -> TracedCall:
    """If the function needs to know the arguments' layouts in memory, it is traced for theirs."""

    def in_any_layout(leaf: Any) -> Any:
        order = type(leaf) is np.ndarray and is_array_like(leaf) and unknown_unless_flat(leaf.shape)
        return handle(incoming(leaf), ARRAY, order) if order else leaf

    leaves, structure = trees.flatten_in_order(arguments)
    if any(map(operator.is_not, loose := list(map(in_any_layout, leaves)), leaves)):
        with contextlib.suppress(MutationError, UnsupportedError):
            return stage_function(fun, structure.unflatten(loose), "trace", keeps_callers=True)
    return stage_function(fun, arguments, "trace", keeps_callers=True)


@entry_point
def trace(
    fun: Function, /, *args: Any, trainable_argnums: int | Sequence[int] = (), **kwargs: Any
) -> Graph:
    """Record what `fun(*args, **kwargs)` computes, as a `Graph`.

    The arguments at `trainable_argnums` are copied into `graph.parameters`: the argument itself
    for one position, a tuple for a sequence of them. Of the others only the structure, shapes and
    dtypes matter. What `fun` reads from elsewhere is copied into the graph as constants.
    """
    require_callable(fun, "trace")
    positional, named = bind(fun, args, kwargs)
    args = tuple(positional.values())
    trainable = _positions(trainable_argnums, len(args))
    staged = _stage_for_any_layout(fun, (args, named))
    staged.finish(True)
    if tracers := [value for value in staged.captured if isinstance(value, Tracer)]:
        raise ArgumentError(
            f"{function_name(fun)} closes over a traced value, which a graph cannot keep:"
            f" {tracers[0].describe()}. Pass it as an argument."
        )
    arguments = tuple(
        Argument(name, signature, keyword_only=name in named)
        for name, signature in zip([*positional, *named], by_argument(staged.arguments))
    )
    interface = Interface(function_name(fun), arguments, staged.results, trainable)
    given = args[trainable] if isinstance(trainable, int) else [args[i] for i in trainable]
    parameters = interface.parameters_from(interface.parameter_values(given))
    graph = Graph(tidied(_with_constants(staged)), interface, parameters)
    graph._loops = staged.loops
    return graph


@entry_point
def load(path: str | os.PathLike[str]) -> Graph:
    """Read a file written by `Graph.save`. It needs none of the traced function's source.

    The file is verified first, and nothing that it names is imported. One that is damaged or
    malformed raises `fnad.errors.InvalidProgramError`.
    """
    from fnad.graph.saving import document

    return Graph(*document.load(path))


def _positions(argnums: Any, count: int) -> int | tuple[int, ...]:
    several = isinstance(argnums, Iterable)
    try:
        numbers = [operator.index(number) for number in (argnums if several else [argnums])]
        positions = tuple(range(count)[number] for number in numbers)
    except (TypeError, IndexError):
        positions = None
    if positions is None or len(set(positions)) < len(positions):
        raise ArgumentError(
            f"trainable_argnums={argnums!r} must be one or more different positions among the"
            f" {count} positional arguments."
        )
    return positions if several else positions[0]
