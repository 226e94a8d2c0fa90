"""Recipes for the Python values that a jitted function stores, to make them after each call."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from fnad.backends.placement import copied
from fnad.core.tracing import context
from fnad.core.trees import Tree
from fnad.core.types import Value
from fnad.numpy.handles import sharing
from fnad.numpy.handles.array import ARRAY, WEAK
from fnad.numpy.handles.convert import read
from fnad.transforms.boundary import Form, form_of, outgoing
from fnad.transforms.frontend.flow import lists
from fnad.transforms.frontend.flow.effects import Deferred
from fnad.transforms.frontend.flow.values import Choice, Stack
from fnad.transforms.frontend.state.memory import can_be_shadowed
from fnad.transforms.frontend.state.session import MARK, Session, current_session
from fnad.transforms.frontend.state.structures import (
    ATOMS,
    blank_like,
    fill,
    is_handle,
    part_at,
    parts,
    with_parts,
)

Path = tuple[Any, ...]


@dataclass
class Kitchen:
    """What one call has for recipes to work with."""

    # `(args, kwargs, state)`, as the caller holds them.
    arguments: Tree
    outputs: Sequence[Any] | Mapping[int, Any]
    # What has been made so far, so that an object that was stored twice is one object.
    made: dict[object, Any] = field(default_factory=dict)


Recipe = Callable[[Kitchen], Any]


class RecipeWriter:
    """Writes recipes at the end of a trace. `outputs` are what they need of the program."""

    def __init__(self, session: Session, paths: dict[int, Path]) -> None:
        """`paths` leads to what the caller holds, for the id of each part of the arguments."""
        self._session, self._paths = session, paths
        self.outputs: list[Value] = []
        # The positions of the outputs that the recipes have used since this was last cleared.
        self.used: set[int] = set()
        self._known: dict[int, tuple[Any, Recipe, set[int]]] = {}

    def output(self, value: Value) -> int:
        self.outputs.append(value)
        self.used.add(position := len(self.outputs) - 1)
        return position

    def recipe(self, value: Any) -> Recipe:
        if type(value) in ATOMS:
            return (
                self._text(value) if type(value) is str and MARK.search(value) else lambda _: value
            )
        if id(value) not in self._known:
            token, outer, self.used = object(), self.used, set()
            # This one serves its own parts, should they refer to it.
            self._known[id(value)] = value, lambda kitchen: kitchen.made[token], self.used
            make = self._recipe(value, token)

            def once(kitchen: Kitchen) -> Any:
                if token not in kitchen.made:
                    kitchen.made[token] = make(kitchen)
                return kitchen.made[token]

            self._known[id(value)], self.used = (value, once, self.used), outer
        self.used |= self._known[id(value)][2]
        return self._known[id(value)][1]

    def _recipe(self, value: Any, token: object) -> Recipe:
        reads = self._session.reads
        assert reads
        if (path := self._paths.get(id(value))) is not None:
            return lambda kitchen: part_at(kitchen.arguments, path)
        if reads.is_outside(value):
            return lambda _: value
        if can_be_shadowed(value):
            return self.recipe(self._session.shadow(value))
        if is_handle(value):
            return self._array(value)
        if type(value) is Choice:
            index, options = self.output(value.index), list(map(self.recipe, value.options))
            return lambda kitchen: options[operator.index(kitchen.outputs[index])](kitchen)
        if isinstance(value, list):
            items, blank = self.items(value), blank_like(value)
            return lambda kitchen: _filled(
                kitchen, token, blank, lambda: dict(enumerate(items(kitchen)))
            )
        if (found := parts(value)) is None:
            return lambda _: value
        blank, recipes = blank_like(value), {key: self.recipe(x) for key, x in found.items()}
        inner: Recipe = lambda kitchen: {key: make(kitchen) for key, make in recipes.items()}
        if isinstance(value, tuple):
            return lambda kitchen: with_parts(blank, inner(kitchen))
        return lambda kitchen: _filled(kitchen, token, blank, lambda: inner(kitchen))

    def items(self, elements: Sequence[Any]) -> Recipe:
        """For a list of the items that `elements` stand for."""
        pieces = [self._stack(x) if type(x) is Stack else _alone(self.recipe(x)) for x in elements]
        return lambda kitchen: [item for piece in pieces for item in piece(kitchen)]

    def _stack(self, stack: Stack) -> Recipe:
        if stack.sentinel is not None:
            read(stack.sentinel)
        count, *leaves = map(self.output, [read(stack.count), *stack.leaves])
        pattern = stack.pattern

        def unstack(kitchen: Kitchen) -> list[Any]:
            real = Stack(pattern, [kitchen.outputs[i] for i in leaves], int(kitchen.outputs[count]))
            return lists.items_of(current_session(), real)

        return unstack

    def _array(self, array: Any) -> Recipe:
        base, steps = sharing.base_of(array), sharing.steps_to(array)
        shadowed = (plain for plain, shadow in self._session.memory.shadows() if shadow is base)
        plain = next(shadowed, sharing.origin_of(base))
        if steps and not any(step.is_traced for step in steps):
            whole = self.recipe(base)
            return lambda kitchen: sharing.view_along(whole(kitchen), steps)
        if not steps and self._session.reads and self._session.reads.is_outside(plain):
            return lambda _: plain
        return self.value(array)

    def value(self, array: Any) -> Recipe:
        """For a new array or number that is equal to a handle."""
        position, form = self.output(read(array)), form_of(array)
        return lambda kitchen: _in_form(kitchen.outputs[position], form)

    def _text(self, text: str) -> Recipe:
        deferred = Deferred(self._session)
        later = deferred.later(text)
        positions = list(map(self.output, deferred.operands))
        return lambda kitchen: later([kitchen.outputs[i] for i in positions])


def _alone(recipe: Recipe) -> Recipe:
    return lambda kitchen: [recipe(kitchen)]


def _filled(kitchen: Kitchen, token: object, blank: Any, inner: Callable[[], Any]) -> Any:
    """The object exists before its parts, which may refer to it."""
    kitchen.made[token] = new = with_parts(blank, {})
    fill(new, inner())
    return new


def _in_form(value: Any, form: Form) -> Any:
    if not context.trace.scope.is_plain:
        return outgoing([value], [form])[0]
    if form.kind is ARRAY:
        return copied(value[...], "K")  # The program may give one array for two outputs.
    return value.item() if form.kind is WEAK else value[()]
