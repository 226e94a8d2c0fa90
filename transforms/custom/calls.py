"""One call of a custom function: between the user's pytrees and lists of values."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from fnad.backends.placement import copied
from fnad.backends.registry import is_on_device
from fnad.core import trees
from fnad.core.errors import ArgumentError, ShapeError
from fnad.core.tracing import Tracer, context, without_derivatives
from fnad.core.trees import Structure, Tree
from fnad.core.types import (
    PYTHON_SCALARS,
    ArrayType,
    RealArray,
    Shaped,
    Value,
    is_inexact,
    is_numeric,
    type_of,
)
from fnad.numpy.handles.array import ARRAY, WEAK, Array
from fnad.numpy.handles.convert import handle, is_traced, read
from fnad.primitives.logic import cast
from fnad.primitives.shapes import or_zeros
from fnad.transforms.boundary import (
    Form,
    argument,
    form_of,
    is_array_like,
    natural_form,
    result_values,
)
from fnad.transforms.custom.definition import CLOSED_OVER, Definition, Settings, not_differentiable

# Converts a value to what the user's code gets for it. The `as_` functions below are these.
Present = Callable[[Value, Form], Any]
# A function's result as values, and the pytree that they make up.
Results = tuple[list[Value], Structure]


def as_value(value: Value, form: Form) -> Value:
    """The value itself."""
    return value


def as_plain(value: RealArray, form: Form) -> Any:
    """A known value as a read-only array, or the scalar that it stands for."""
    if form.kind is not ARRAY:
        return value.item() if form.kind is WEAK else value[()]
    if is_on_device(value):
        return copied(value)  # A device's arrays have no read-only flag.
    view = np.asarray(value).view()
    view.flags.writeable = False
    return view


def as_private(value: Value, form: Form) -> Any:
    """A known value as a copy, for code that may insist on writable memory."""
    plain = as_plain(value, form)
    return copied(plain, "K") if form.kind is ARRAY else plain


def as_argument(value: Value, form: Form) -> Any:
    """A value as a handle, unless it is a known scalar or no transform is running."""
    if isinstance(value, Tracer) or (form.kind is ARRAY and not context.trace.scope.is_plain):
        return argument(value, form)
    return as_plain(value, form)


def as_writable(value: Value, form: Form) -> Any:
    """Like `as_argument`, but it may be written to."""
    if isinstance(value, Tracer) or (form.kind is ARRAY and not context.trace.scope.is_plain):
        return handle(value, *form)
    return as_private(value, form)


def is_array(leaf: Any) -> bool:
    """Whether a leaf is a numeric array or NumPy scalar. A sparse matrix is just an object."""
    ours = isinstance(leaf, Array | Tracer | np.generic) or type(leaf) is np.ndarray
    return (ours or is_on_device(leaf)) and is_numeric(leaf.dtype)


class Call:
    """The arguments of a call. Its *operands* are the traced leaves; the others are kept here."""

    def __init__(self, definition: Definition, args: Sequence[Tree], settings: Settings) -> None:
        self.definition, self.name = definition, definition.name
        # A setting without arrays reaches the function as the very object that was given.
        opened = {k: v for k, v in settings.items() if any(map(is_array, trees.flatten(v)[0]))}
        self.unopened = {key: None if key in opened else value for key, value in settings.items()}
        leaves, self._structure = trees.flatten_in_order((tuple(args), opened))
        self.forms = {i: form_of(leaf) for i, leaf in enumerate(leaves) if is_array(leaf)}
        self.places = [i for i in self.forms if is_traced(leaves[i])]
        self.leaves: list[Any] = [read(x) if i in self.forms else x for i, x in enumerate(leaves)]
        self._argument_structures = self._structure.child(0).children()
        self._argument_leaves = self._structure.child(0).num_leaves

    def take_operands(self) -> list[Value]:
        """The operands. The call keeps only their types, as it may outlive their trace."""
        operands = [self.leaves[i] for i in self.places]
        for i in self.places:
            self.leaves[i] = type_of(self.leaves[i])
        return operands

    @property
    def operand_types(self) -> list[ArrayType]:
        return [self.leaves[i] for i in self.places]

    @cached_property
    def roles(self) -> tuple[str, ...]:
        """For each operand, "" if it may be differentiated, or else what it is."""
        if all(i < self._argument_leaves for i in self.places):
            return ("",) * len(self.places)
        paths = self._structure.paths()
        return tuple(_role(paths[i][1]) if i >= self._argument_leaves else "" for i in self.places)

    def present(self, operands: Sequence[Shaped], present: Present) -> list[Any]:
        """The leaves as the function gets them."""
        leaves = list(self.leaves)
        for i, operand in zip(self.places, operands):
            leaves[i] = operand
        for i, form in self.forms.items():
            leaves[i] = present(leaves[i], form)
        return leaves

    def assemble(self, leaves: Sequence[Any]) -> tuple[tuple[Tree, ...], Settings]:
        """The arguments and settings with these leaves."""
        both: Any = self._structure.unflatten(leaves)
        return both[0], self.unopened | both[1]

    def arguments(self, operands: Sequence[Value]) -> tuple[tuple[Tree, ...], Settings]:
        return self.assemble(self.present(operands, as_argument))

    def needs_by_argument(self, needs: Sequence[Any]) -> tuple[bool, ...]:
        """From a flag for each operand to one for each argument."""
        needed = {i for i, flag in zip(self.places, needs) if flag}
        flags, start = [], 0
        for structure in self._argument_structures:
            flags.append(not needed.isdisjoint(range(start, start + structure.num_leaves)))
            start += structure.num_leaves
        return tuple(flags)

    def read_result(self, result: Tree) -> Results:
        leaves, structure = trees.flatten_in_order(result)
        return result_values(leaves, structure, f"The custom function {self.name}"), structure

    def read_known_result(self, result: Tree) -> Results:
        """The values of a result that was computed from plain arguments."""
        outs, structure = self.read_result(result)
        if any_traced(outs):
            raise not_differentiable(self.name, CLOSED_OVER)
        return outs, structure

    def run_forward(self, leaves: Sequence[Any], operands: Sequence[Value]) -> tuple[Tree, Tree]:
        """The result and what is saved, given the leaves that present `operands`."""
        needs = self.needs_by_argument([is_inexact(operand.dtype) for operand in operands])
        return self.definition.run("forward", *self.assemble(leaves), needs)  # type: ignore[no-any-return]

    def run_backward(
        self, saved: Tree, operands: Sequence[Value], needs: Sequence[Any], cotangent: Tree
    ) -> list[Value | ShapeError | None]:
        """For each operand its gradient, None if that is zero or not needed, or its shape error."""
        settings, by_argument = self.arguments(operands)[1], self.needs_by_argument(needs)
        returned = self.definition.run("backward", saved, settings, by_argument, cotangent)
        leaves: list[tuple[Any, str]] = []
        for position, (tree, structure) in enumerate(self._paired(returned)):
            what = f"gradient for argument {position}"
            found = self._leaves_like(tree if by_argument[position] else None, structure, what)
            leaves += [(leaf, what) for leaf in found]
        return [
            self._derivative(*leaves[i], self.leaves[i]) if needed else None
            for i, needed in zip(self.places, needs)
        ]

    def _paired(self, returned: Any) -> list[tuple[Tree, Structure]]:
        structures = self._argument_structures
        count = len(returned) if isinstance(returned, tuple | list) else 1
        if len(structures) == 1 and _is_bare(returned, structures[0]):
            return [(returned, structures[0])]
        if count != len(structures):
            raise ArgumentError(
                f"The backward rule of {self.name} must return one gradient for each argument, or"
                f" None in its place: received {count}, expected {len(structures)}."
            )
        return list(zip(returned, structures))

    def tangent_slots(self) -> tuple[tuple[int | None, ...], list[ArrayType]]:
        """For each numeric leaf of the arguments: its operand, if any, and its tangent's type."""
        numbers, operands = self._numbers(), {place: i for i, place in enumerate(self.places)}
        types = [type_of(self.leaves[i]) for i in numbers]
        return tuple(map(operands.get, numbers)), [
            t if is_inexact(t.dtype) else ArrayType(t.shape, np.dtype(float)) for t in types
        ]

    def _numbers(self) -> list[int]:
        arguments = enumerate(self.leaves[: self._argument_leaves])
        return [i for i, leaf in arguments if i in self.forms or type(leaf) in PYTHON_SCALARS]

    def run_jvp(
        self, operands: Sequence[Value], tangents: Sequence[Value]
    ) -> tuple[list[Value], list[Value], Structure]:
        """The results and the tangents of the inexact ones, given one for each tangent slot."""
        leaves: list[Any] = [None] * self._argument_leaves
        for i, tangent in zip(self._numbers(), tangents):
            leaves[i] = as_writable(tangent, self.forms.get(i, Form(WEAK)))
        given = self._structure.child(0).unflatten(leaves)
        result, tangent = self.definition.run("jvp", *self.arguments(operands), given)
        outs, structure = self.read_result(result)
        pairs = inexact(list(zip(self._leaves_like(tangent, structure, "tangent"), outs)), outs)
        found = raise_faults([self._derivative(leaf, "tangent", out) for leaf, out in pairs])
        return outs, list(map(or_zeros, found, inexact(outs, outs))), structure

    def _leaves_like(self, tree: Tree, structure: Structure, what: str) -> list[Any]:
        """The leaves of a derivative, in which None may stand for a whole subtree."""
        if tree is None or not structure.num_leaves:
            return [None] * structure.num_leaves
        if structure.is_leaf():
            return [tree]
        try:
            children = structure.one_level().flatten_up_to(tree)  # type: ignore[union-attr]
        except ValueError:
            raise ArgumentError(
                f"The rule of {self.name} returned a {what} of the wrong structure: received"
                f" {trees.flatten(tree)[1]}, expected {structure}."
            ) from None
        pairs = zip(children, structure.children())
        return [leaf for child, below in pairs for leaf in self._leaves_like(child, below, what)]

    def _derivative(self, leaf: Any, what: str, model: Value) -> Value | ShapeError | None:
        if leaf is None:
            return None
        problem = f"The rule of {self.name} returned a {what} of the wrong"
        if not (is_array_like(leaf) or isinstance(leaf, list | tuple)):
            raise ArgumentError(f"{problem} type: received {type(leaf).__name__}, expected array.")
        value = read(leaf)
        if value.shape != model.shape:
            return ShapeError(f"{problem} shape: received {value.shape}, expected {model.shape}.")
        return cast(value, model.dtype)

    def require_same_results(
        self,
        source: str,
        received: tuple[Sequence[Shaped], Structure],
        expected: tuple[Sequence[Shaped], Structure],
    ) -> None:
        """Raise unless two results, each its leaves and their structure, have the same types."""
        sorted_trees = [s.unflatten(map(type_of, leaves)) for leaves, s in (received, expected)]
        if trees.flatten(sorted_trees[0]) != trees.flatten(sorted_trees[1]):
            got, wanted = (trees.map_leaves(str, tree) for tree in sorted_trees)
            raise ArgumentError(
                f"The outputs of the custom function {self.name} do not match {source}: received"
                f" {len(received[0])} ({got}), expected {len(expected[0])} ({wanted})."
            )


def _role(key: str | int) -> str:
    return f"its setting `{key}`" if isinstance(key, str) else f"its nondiff argument {key}"


def _is_bare(returned: Any, structure: Structure) -> bool:
    """Whether `returned` is the gradient of an only argument, rather than a tuple of gradients."""
    if not isinstance(returned, tuple | list):
        return True
    if structure.type is not type(returned):
        return False
    return len(returned) != 1 or trees.flatten_in_order(returned)[1] == structure


def raise_faults(derivatives: list[Any]) -> list[Value | None]:
    """`derivatives`, unless an error stands in the place of one."""
    for derivative in derivatives:
        if isinstance(derivative, ShapeError):
            raise derivative
    return derivatives


def cotangent_tree(
    structure: Structure, outs: Sequence[Value], cotangents: Sequence[Value]
) -> Tree:
    """What a backward rule is given, from the cotangents of the inexact results."""
    values = map(or_zeros, spread(cotangents, outs), outs)
    return structure.unflatten([as_writable(value, natural_form(value)) for value in values])


def inexact(items: Sequence[Any], models: Sequence[Shaped]) -> list[Any]:
    """The items that belong to inexact models."""
    return [item for item, model in zip(items, models) if is_inexact(model.dtype)]


def spread(items: Sequence[Any], models: Sequence[Shaped]) -> list[Any]:
    """The inverse of `inexact`, with None for the other models."""
    given = iter(items)
    return [next(given) if is_inexact(model.dtype) else None for model in models]


def any_traced(values: Sequence[Value]) -> bool:
    return any(isinstance(value, Tracer) for value in values)


def any_unknown(values: Sequence[Value]) -> bool:
    """Whether jit or vmap hides the data of any value, so that Python cannot branch on it."""
    return any_traced(list(map(without_derivatives, values)))
