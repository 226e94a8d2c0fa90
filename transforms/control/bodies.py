"""Calls the user's loop bodies and branches: traced to a program, or directly."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fnad.core import trees
from fnad.core.errors import ArgumentError, DtypeError, ShapeError
from fnad.core.lengths import RUN_TIME, may_match
from fnad.core.program import Program
from fnad.core.source import at_user_line
from fnad.core.staging import StagingTrace, with_shared_captures
from fnad.core.tracing import EVAL, Trace, Tracer, context, resume
from fnad.core.trees import Structure, Tree
from fnad.core.types import ArrayType, DType, Value, type_of
from fnad.numpy.handles.array import ARRAY, WEAK
from fnad.numpy.handles.convert import handle
from fnad.numpy.handles.layout import unknown_unless_flat
from fnad.primitives.logic import cast, common_dtype
from fnad.primitives.shapes import same_length
from fnad.transforms.aliasing import Aliases, aliases_among
from fnad.transforms.boundary import (
    Form,
    Function,
    argument,
    form_of,
    incoming,
    is_array_like,
    outgoing,
    require_arrays,
    result_values,
)
from fnad.transforms.control.programs import build
from fnad.transforms.frontend.crossing import call_user
from fnad.transforms.objects import with_labels_opened
from fnad.transforms.signatures import Dynamic


class Layout(NamedTuple):
    """A pytree of arrays, without their data."""

    structure: Structure
    leaves: list[Dynamic]
    role: str  # What error messages call it.
    writable: bool = False
    # Of a result: which of its leaves are views of the arguments' or of each other.
    aliases: Aliases = ()

    @property
    def types(self) -> list[ArrayType]:
        return [leaf.type for leaf in self.leaves]

    def is_same(self, other: Layout) -> bool:
        """Whether a body would trace alike for both. It can tell a length with a value."""
        pairs = (pair for a, b in zip(self.types, other.types) for pair in zip(a.shape, b.shape))
        return self.leaves == other.leaves and all(
            (n is RUN_TIME) == (m is RUN_TIME) for n, m in pairs
        )

    def name(self, position: int) -> str:
        """What error messages call a leaf, such as `carry[0]`."""
        return self.structure.accessors()[position].codify(self.role)

    def handles(self, values: Sequence[Value]) -> Tree:
        """The pytree as a body sees it."""
        return self.structure.unflatten(map(self._handle, values, self.leaves))

    def _handle(self, value: Value, leaf: Dynamic) -> Any:
        if leaf.form.kind is not ARRAY:
            return outgoing([value], [leaf.form])[0]
        return handle(value, *leaf.form) if self.writable else argument(value, leaf.form)

    def cast(self, values: Sequence[Value]) -> list[Value]:
        """Cast values to this layout's dtypes. Only those that were Python numbers can differ."""
        return [
            cast(x if isinstance(x, Tracer) or x.dtype == t.dtype else x.item(), t.dtype)
            for x, t in zip(values, self.types)
        ]

    def result(self, values: Sequence[Value], held: Sequence[Value] = ()) -> Tree:
        """The pytree as the caller gets it."""
        forms = [leaf.form for leaf in self.leaves]
        return self.structure.unflatten(outgoing(values, forms, held))


def _leaf(leaf: Any, value: Value) -> Dynamic:
    kind, order = form_of(leaf)
    return Dynamic(type_of(value), Form(kind, order and unknown_unless_flat(value.shape)))


def take_apart(tree: Tree, role: str, name: str) -> tuple[Layout, list[Value]]:
    """The layout and the values of an argument of `name`."""
    leaves, structure = trees.flatten(with_labels_opened(tree))
    require_arrays(leaves, structure, role, f"The {role} of {name} must be arrays")
    values = list(map(incoming, leaves))
    return Layout(structure, list(map(_leaf, leaves, values)), role), values


def call_body(
    function: Function, name: str, layouts: Sequence[Layout], values: Sequence[Sequence[Value]]
) -> tuple[Layout, list[Value]]:
    """Call a body on values, under the current trace."""
    arguments = list(map(Layout.handles, layouts, values))
    given = trees.flatten(arguments)[0]
    leaves, structure = trees.flatten(with_labels_opened(call_user(function, *arguments)))
    outs = result_values(leaves, structure, name)
    aliases = aliases_among(given, leaves) if len(given) == sum(map(len, values)) else ()
    return Layout(structure, list(map(_leaf, leaves, outs)), "result", aliases=aliases), outs


def run_body(
    function: Function, name: str, *arguments: tuple[Layout, Sequence[Value]]
) -> tuple[Layout, list[Value]]:
    """Call a body on values. As when it is traced, it may not write to arrays from outside."""
    with Trace(name):
        return call_body(function, name, *zip(*arguments))


@dataclass
class Body:
    """A traced body. Its program takes `captured`, and then the leaves of the arguments."""

    program: Program
    captured: list[Value]
    results: Layout

    def cast_results(self, types: Sequence[ArrayType]) -> None:
        """Cast the Python numbers among the results to `types`."""
        if [t.dtype for t in self.program.output_types] != [t.dtype for t in types]:
            leaves = [leaf._replace(type=t) for leaf, t in zip(self.results.leaves, types)]
            self.results, program = self.results._replace(leaves=leaves), self.program
            self.program = build(lambda *xs: self.results.cast(program(*xs)), program.input_types)


def trace_body(function: Function, name: str, *layouts: Layout) -> Body:
    """Trace a function whose arguments have these layouts."""
    with StagingTrace(name) as trace:
        inputs = [
            [trace.new_input(type_, f"the {layout.role}") for type_ in layout.types]
            for layout in layouts
        ]
        results, outs = call_body(function, name, layouts, inputs)
        return Body(*trace.finish(outs), results)


def share_captured(bodies: Sequence[Body]) -> tuple[tuple[Program, ...], list[Value]]:
    """The bodies' programs, which all take the same captured values first, and those values."""
    return with_shared_captures([(body.program, body.captured) for body in bodies])


def known_stays_known(args: Sequence[Value], program: Program) -> resume:
    """A block for applying `program`. If all its operands are known, so are its results."""
    is_known = not (program.has_effects or any(isinstance(arg, Tracer) for arg in args))
    return resume(EVAL if is_known else context.trace)


def _promotion_kind(leaf: Dynamic) -> DType | type:
    dtype = leaf.type.dtype
    return type(np.zeros((), dtype).item()) if leaf.form.kind is WEAK else dtype


def unify(first: Layout, second: Layout, problem: str, sides: tuple[str, str]) -> Layout:
    """The one layout that fits both, as of two branches. A Python number adopts the other's dtype.

    If there is none, the error states the `problem`, and describes each by a template of `sides`.
    """

    def mismatch(what: str, left: object, right: object, cure: str) -> str:
        found = f"{what} {sides[0].format(left)} and {sides[1].format(right)}"
        return at_user_line(f"{problem}, but {found}.", cure)

    if first.structure != second.structure:
        cure = "Use the same containers and keys in both."
        raise ArgumentError(mismatch(f"the {first.role}", first.structure, second.structure, cure))
    leaves = []
    for position, (a, b) in enumerate(zip(first.leaves, second.leaves)):
        if not may_match(a.type.shape, b.type.shape):
            cure = "Give both one shape, with np.zeros_like or np.broadcast_to, say."
            raise ShapeError(mismatch(first.name(position), a.type, b.type, cure))
        dtype = common_dtype(_promotion_kind(a), _promotion_kind(b))
        if any(leaf.form.kind is not WEAK and leaf.type.dtype != dtype for leaf in (a, b)):
            cure = "Convert one of them with .astype()."
            raise DtypeError(mismatch(first.name(position), a.type, b.type, cure))
        kind = b.form.kind if a.form.kind is WEAK else a.form.kind
        shape = tuple(
            n if same_length(n, m) else RUN_TIME for n, m in zip(a.type.shape, b.type.shape)
        )
        leaves.append(Dynamic(ArrayType(shape, dtype), Form(kind, a.form.order)))
    return first._replace(leaves=leaves, aliases=first.aliases + second.aliases)


def scalar(x: Any, kinds: str, what: str) -> Value:
    """The value of a predicate, an index or a bound, whose dtype is of one of `kinds`."""
    value = incoming(x) if is_array_like(x) else None
    if value is None or value.shape or value.dtype.kind not in kinds:
        expected = "an integer" if "f" not in kinds else "a boolean"
        received = f"a {type(x).__name__}" if value is None else type_of(value)
        raise ArgumentError(f"{what} must be {expected} scalar, but got {received}.")
    return value
