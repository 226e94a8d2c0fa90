"""The graph IR: a list of operations, each variable assigned once and before its uses."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from fnad.core.affine import Affine, in_dtype
from fnad.core.errors import InvalidProgramError
from fnad.core.lengths import is_fixed, needs_fixed_shape
from fnad.core.primitive import Primitive
from fnad.core.source import Source, showing_line
from fnad.core.tracing import EVAL, Params, context, resume
from fnad.core.types import ArrayType, RealArray, Value, type_of

Item = TypeVar("Item")


class Var:
    """An input of a program, or a result of one of its nodes."""

    __slots__ = ("_form", "type")

    def __init__(self, type_: ArrayType, form: Affine | None = None) -> None:
        self.type, self._form = type_, form

    @property
    def form(self) -> Affine:
        """Of an integer or boolean scalar: what staging has found out about its value."""
        if self._form is None:
            self._form = in_dtype(None, self.type.dtype)
        return self._form


class Constant(Var):
    """An operand whose value is known, and never changes."""

    __slots__ = ("value",)

    def __init__(self, value: RealArray) -> None:
        self.type, self.value = type_of(value), value

    @property
    def form(self) -> Affine:
        return Affine(int(self.value))


@dataclass(eq=False, slots=True)
class Node:
    """One application of a primitive. Elementwise operands already have the dtypes it works in."""

    primitive: Primitive
    inputs: tuple[Var, ...]
    params: Params
    outputs: tuple[Var, ...]
    source: Source | None = None

    def subprograms(self) -> Iterator[Program]:
        """The programs among the parameters, alone or in tuples."""
        for param in self.params.values():
            for item in param if isinstance(param, tuple) else (param,):
                if isinstance(item, Program):
                    yield item

    def with_subprograms(self, rewrite: Callable[[Program], object]) -> Params:
        return map_programs(rewrite, self.params)

    @property
    def has_effects(self) -> bool:
        return self.primitive.has_effects or any(p.has_effects for p in self.subprograms())

    @property
    def has_fixed_shapes(self) -> bool:
        """Whether every length is known, including those of a region that it only writes to."""
        shapes = [var.type.shape for var in (*self.inputs, *self.outputs)]
        return all(map(is_fixed, [*shapes, self.params.get("shape", ())]))

    @property
    def may_raise(self) -> bool:
        """Whether some values make it raise, as lengths that disagree would."""
        if self.primitive.safe_operands or not self.has_fixed_shapes:
            return True
        return any(program.may_raise for program in self.subprograms())


@dataclass(eq=False)
class Program:
    """A function of arrays that closes over nothing. It is not changed once made."""

    inputs: Sequence[Var]
    nodes: Sequence[Node]
    outputs: Sequence[Var]

    @property
    def input_types(self) -> list[ArrayType]:
        return [var.type for var in self.inputs]

    @property
    def output_types(self) -> list[ArrayType]:
        return [var.type for var in self.outputs]

    @cached_property
    def has_effects(self) -> bool:
        return any(node.has_effects for node in self.nodes)

    @cached_property
    def makers(self) -> dict[Var, Node]:
        return {var: node for node in self.nodes for var in node.outputs}

    @cached_property
    def may_raise(self) -> bool:
        return any(node.may_raise for node in self.nodes)

    @cached_property
    def has_fixed_shapes(self) -> bool:
        fixed_inputs = all(is_fixed(var.type.shape) for var in self.inputs)
        return fixed_inputs and all(node.has_fixed_shapes for node in all_nodes(self))

    @cached_property
    def derived(self) -> dict[Any, Any]:
        """A cache for what is made from this program: compiled code, transformed programs."""
        return {}

    @cached_property
    def last_uses(self) -> dict[Var, int]:
        """The position of each variable's last reader. An output is read after the last node."""
        uses = {var: i for i, node in enumerate(self.nodes) for var in node.inputs}
        return uses | dict.fromkeys(self.outputs, len(self.nodes))

    def __call__(self, *args: Value) -> list[Value]:
        """Replay the operations under the current trace."""
        return self.interpret(args, replay)

    def interpret(
        self, args: Sequence[Value], visit: Callable[[Node, list[Value]], Sequence[Value]]
    ) -> list[Value]:
        """Take `args` through the nodes, with `visit(node, operands)` giving each one's results."""
        values = dict(zip(self.inputs, args, strict=True))

        def read(var: Var) -> Value:
            return var.value if isinstance(var, Constant) else values[var]

        with resume(context.trace):
            for position, node in enumerate(self.nodes):
                context.source = node.source
                values.update(zip(node.outputs, visit(node, list(map(read, node.inputs)))))
                for var in node.inputs:
                    if self.last_uses[var] == position:
                        values.pop(var, None)
        return list(map(read, self.outputs))

    def __str__(self) -> str:
        return "\n".join(listing(self, {}))


def map_programs(rewrite: Callable[[Program], object], params: Params) -> Params:
    """The parameters, with `rewrite` applied to each program."""
    return {name: _rewritten(rewrite, param) for name, param in params.items()}


# A recursive closure would refer to itself, and that cycle would keep arrays alive until the next
# garbage collection. So this is a function of its own.
def _rewritten(rewrite: Callable[[Program], object], param: Any) -> Any:
    if type(param) is tuple:
        return tuple(_rewritten(rewrite, item) for item in param)
    return rewrite(param) if isinstance(param, Program) else param


def replay(node: Node, operands: Sequence[Value]) -> Sequence[Value]:
    """Apply a node's primitive under the current trace."""
    try:
        result = context.trace.apply(node.primitive, operands, node.params)
    except Exception as error:
        showing_line(error, node.source)
        raise
    return result if node.primitive.multiple_results else (result,)


def evaluate(program: Program, *args: RealArray) -> list[RealArray]:
    """Run a program on real arrays, one operation at a time."""
    with resume(EVAL):
        return program(*args)


def split(items: Iterable[Item], *counts: int) -> list[list[Item]]:
    """Consecutive groups of the given sizes, and then the rest."""
    remaining = iter(items)
    return [*(list(itertools.islice(remaining, count)) for count in counts), list(remaining)]


def all_nodes(program: Program) -> Iterator[Node]:
    """The nodes of a program and of those inside it."""
    for node in program.nodes:
        yield node
        for inner in node.subprograms():
            yield from all_nodes(inner)


def require_types(what: str, given: Sequence[ArrayType], expected: Sequence[ArrayType]) -> None:
    """Raise `InvalidProgramError` unless the types can stand for those expected."""
    if len(given) != len(expected) or not all(map(ArrayType.accepts, expected, given)):
        received, wanted = (", ".join(map(str, types)) for types in (given, expected))
        raise InvalidProgramError(f"{what} are ({received}); expected ({wanted})")


def result_types(
    primitive: Primitive, types: Sequence[ArrayType], params: Params
) -> list[ArrayType]:
    if not (primitive.takes_run_time_lengths or all(is_fixed(t.shape) for t in types)):
        raise needs_fixed_shape(f"The operation {primitive}", [t.shape for t in types])
    inferred = primitive.infer(*types, **params)
    return list(inferred) if primitive.multiple_results else [inferred]


def operand_types(node: Node) -> list[ArrayType]:
    return [var.type for var in node.inputs]


def without_dead_code(program: Program) -> Program:
    """`program` less the nodes that neither reach an output nor have effects."""
    live, kept = set(program.outputs), []
    for node in reversed(program.nodes):
        if not live.isdisjoint(node.outputs) or node.has_effects:
            live.update(node.inputs)
            kept.append(node)
    return Program(program.inputs, kept[::-1], program.outputs)


def verify(program: Program, *, nested: bool = True) -> None:
    """Raise `InvalidProgramError` unless the program is ordered and its types follow its rules.

    Without `nested`, the programs that it holds are taken as verified.
    """
    defined: set[Var] = set()

    def define(variables: Sequence[Var], place: str) -> None:
        for var in variables:
            if var in defined or isinstance(var, Constant):
                raise InvalidProgramError(f"{place} defines a value twice")
            defined.add(var)

    def use(variables: Sequence[Var], place: str) -> None:
        if not all(var in defined or isinstance(var, Constant) for var in variables):
            raise InvalidProgramError(f"{place} uses a value before it is defined")

    define(program.inputs, "the input list")
    for position, node in enumerate(program.nodes):
        place = f"node {position} ({node.primitive})"
        use(node.inputs, place)
        for subprogram in node.subprograms() if nested else ():
            verify(subprogram)
        try:
            expected = result_types(node.primitive, operand_types(node), node.params)
        except Exception as error:
            raise InvalidProgramError(f"{place} does not fit its operands: {error}") from error
        if expected != [var.type for var in node.outputs]:
            raise InvalidProgramError(f"{place} should give {', '.join(map(str, expected))}")
        dtypes = tuple(var.type.dtype for var in node.inputs)
        if node.primitive.signature and node.primitive.signature(*dtypes)[:-1] != dtypes:
            raise InvalidProgramError(f"{place} lacks a cast of its operands")
        define(node.outputs, place)
    use(program.outputs, "the output list")


def listing(program: Program, names: dict[Var, str], title: str = "") -> Iterator[str]:
    """The lines of a program's text. Variables that are not in `names` are added to it."""

    def name(var: Var) -> str:
        if isinstance(var, Constant):
            return f"{names.get(var, '')}<{var.type}>" if var.type.shape else str(var.value)
        return names.setdefault(var, f"%{len(names)}")

    def declare(variables: Sequence[Var]) -> str:
        return ", ".join(f"{name(var)}: {var.type}" for var in variables)

    yield f"def {title}({declare(program.inputs)}):"
    source = None
    for node in program.nodes:
        if node.source not in (None, source):
            source = node.source
            yield f"  # {source}"
        params = node.with_subprograms(lambda _: ...)
        operands = [*map(name, node.inputs), *(f"{key}={value}" for key, value in params.items())]
        call = f"{node.primitive}({', '.join(operands)})".replace("Ellipsis", "...")
        yield f"  {declare(node.outputs)} = {call}" if node.outputs else f"  {call}"
        for subprogram in node.subprograms():
            yield from (f"    {line}" for line in listing(subprogram, names))
    yield f"  return {', '.join(map(name, program.outputs))}"
