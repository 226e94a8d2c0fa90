"""What a jitted function does besides giving a result, and how each call does that again.

Its writes to arguments and to outside objects become extra outputs of the program, and are *stored*
after each call. What it reads and then changes is *state*, and becomes extra inputs.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fnad.core import trees
from fnad.core.program import Var
from fnad.core.trees import Tree
from fnad.core.types import RealArray, Value
from fnad.numpy.handles.plain_views import address_of
from fnad.numpy.handles.sharing import base_of
from fnad.transforms.frontend.arguments import outermost
from fnad.transforms.frontend.runtime.items import set_item
from fnad.transforms.frontend.state.places import Items, Place
from fnad.transforms.frontend.state.session import current_session
from fnad.transforms.frontend.state.structures import is_handle, part_at
from fnad.transforms.jit.recipes import Kitchen, Path, Recipe
from fnad.transforms.objects import is_number, opened
from fnad.transforms.signatures import Fixed, Signature, describe_leaves


class WholeArray(Place):
    """An outside array, as state. It is always the same object."""

    def get(self) -> RealArray:
        return self.owner


class WriteBack(NamedTuple):
    """`action(owner, value)` is done after each call."""

    action: Callable[[Any, Any], None]
    owner: Recipe
    value: Recipe
    # The positions of the outputs that it needs.
    outputs: frozenset[int]
    # The id of the object that it changes, and the key of the place, if it is one place.
    target: tuple[int, Hashable]
    # Whether it only adds to what is there, as to a log.
    is_addition: bool
    is_of_argument: bool
    # If it overwrites an array that the program takes, that input. Its one output is the new value.
    replaces: Var | None = None


def setting(kind: type[Place], name: Any) -> Callable[[Any, Any], None]:
    return lambda owner, value: current_session().write(kind(owner, name), value)


def overwriting(array: Any, value: Any) -> None:
    set_item(array, ..., value)


def extending(owner: Any, items: list[Any]) -> None:
    session = current_session()
    if session.regions:
        session.will_write(Items(owner))
    (owner.update if isinstance(owner, set) else owner.extend)(items)


def carry_out(stores: Sequence[WriteBack], kitchen: Kitchen) -> None:
    """All values are made first, as one store may replace what another is made from."""
    owned = [(store, store.owner(kitchen)) for store in stores]
    left = [
        (store.action, owner, store.value(kitchen))
        for store, owner in owned
        if not (store.replaces and kitchen.outputs[min(store.outputs)] is owner)  # Done in place.
    ]
    for action, owner, value in left:
        action(owner, value)


def describe_state(value: Any) -> tuple[Signature, list[Value], list[Any]]:
    """Its signature, its values and its leaves. What is no number must stay the very same."""
    leaves, structure = trees.flatten_in_order(opened(value))
    leaves = [leaf if is_number(leaf) else Fixed.by_identity(leaf) for leaf in leaves]
    return *describe_leaves(leaves, structure, "jit"), leaves


@dataclass
class Stores:
    """All that a call does around running the program."""

    # Each place of state, and its signature if the program takes it.
    state: list[tuple[Place, Signature | None]]
    stores: list[WriteBack]
    # For a result that is no pytree of fixed structure.
    result: Recipe | None
    # The paths to the arrays among the arguments and the state, of which the first are written to.
    arrays: list[Path]
    n_written: int
    outside_arrays: list[RealArray]
    # How those overlapped when the function was traced.
    overlaps: Hashable = None

    def prepare(self, arguments: Tree) -> tuple[Tree, list[Value]] | None:
        """`(args, kwargs, state)`, and the program's further inputs. None if they do not fit."""
        held, values = [place.get() for place, _ in self.state], []
        for value, (_, expected) in zip(held, self.state):
            if expected:
                signature, own, _ = describe_state(value)
                if signature != expected:
                    return None
                values += own
        everything = (*arguments, held)
        return (everything, values) if self.overlaps_in(everything) == self.overlaps else None

    def current(self, arguments: Tree) -> tuple[Tree, list[Value]]:
        """As `prepare`, for the call that has just been traced."""
        held = [place.get() for place, _ in self.state]
        taken = (value for value, (_, signature) in zip(held, self.state) if signature)
        return (*arguments, held), [x for value in taken for x in describe_state(value)[1]]

    def overlaps_in(self, everything: Tree) -> Hashable:
        if not self.n_written:
            return ()
        arrays = [part_at(everything, path) for path in self.arrays] + self.outside_arrays
        pairs = ((i, j) for i in range(self.n_written) for j in range(i + 1, len(arrays)))
        return tuple((i, j, found) for i, j in pairs if (found := _overlap(arrays[i], arrays[j])))


def _overlap(a: Any, b: Any) -> Hashable:
    """Something true if they may share memory, which is equal only where they do so alike."""
    a, b = outermost(a), outermost(b)
    if is_handle(a) and is_handle(b):
        return base_of(a) is base_of(b) and object()
    if type(a) is np.ndarray and type(b) is np.ndarray:
        return np.may_share_memory(a, b) and (address_of(a) - address_of(b), a.strides, b.strides)
    return a is b
