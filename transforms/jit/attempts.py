"""One attempt to trace a user's function. `user_functions.py` makes as many as it takes."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple, Self

from fnad.core import trees
from fnad.core.program import Var
from fnad.core.staging import StagingTrace
from fnad.core.trees import Tree
from fnad.core.types import RealArray, Value
from fnad.numpy.handles import sharing
from fnad.numpy.handles.array import Array
from fnad.numpy.handles.convert import read
from fnad.numpy.handles.plain_views import owner_of
from fnad.transforms.aliasing import Aliases, aliases_among
from fnad.transforms.boundary import Function
from fnad.transforms.frontend.arguments import CallRegion
from fnad.transforms.frontend.crossing import finished
from fnad.transforms.frontend.flow.growth import appended_to
from fnad.transforms.frontend.flow.values import Choice, Run
from fnad.transforms.frontend.runtime.calls import invoke
from fnad.transforms.frontend.runtime.operands import contents
from fnad.transforms.frontend.state.bets import Bet, Bets, Stake
from fnad.transforms.frontend.state.memory import can_be_shadowed
from fnad.transforms.frontend.state.places import UNBOUND, Count, Elements, Item, Items, Place
from fnad.transforms.frontend.state.reads import Reads
from fnad.transforms.frontend.state.session import Session
from fnad.transforms.frontend.state.structures import is_handle, is_same, paired, reachable
from fnad.transforms.jit import stores
from fnad.transforms.jit.recipes import Path, Recipe, RecipeWriter
from fnad.transforms.jit.stores import WholeArray, WriteBack, describe_state
from fnad.transforms.objects import keeping_python_type, opened
from fnad.transforms.signatures import Dynamic, Signature, describe, parameter_names


class State(NamedTuple):
    """A place that is an input: the signature and the values of what it held, and their tracers."""

    place: Place
    signature: Signature
    values: list[Value]
    inputs: list[Any]


class Attempt(CallRegion):
    """Enter it directly inside a new `StagingTrace`. It leaves the user's objects as they were."""

    trace: StagingTrace
    passes_writes = False

    def __init__(self, trace: StagingTrace, bets: Bets) -> None:
        session = trace.listener = Session()
        # The way to the caller's own, for the id of each part of what the function was given.
        self.paths: dict[int, Path] = {}
        session.reads, session.bets, session.is_alert = Reads(self.paths), bets, True
        super().__init__(session, trace.name)
        self.reads, self._bets = session.reads, bets
        self._kept: list[Any] = []
        self._replaced: list[tuple[Place, Any]] = []
        self.state: dict[Hashable, State] = {}
        # The handles for the dynamic leaves of the arguments, and which results are views of them.
        self._given: list[Any] = []
        self.aliases: Aliases = ()
        # By its id, the input that each handle for an argument or for state began as.
        self._inputs: dict[int, Var] = {}

    def __enter__(self) -> Self:
        self.session.enter(self)
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        """After an error, what was stored stays if it is known, as in the plain run."""
        if self.trace.listener:
            changes = [(place, place.get()) for place, _ in self.journal.values()] if kind else []
            self.undo_all()
            for place, value in changes:
                inside = reachable(
                    [value], lambda x: () if self.reads.is_outside(x) else contents(x)
                )
                if not any(is_handle(x) or isinstance(x, Choice | Run) for x in inside):
                    place.set(value)

    def record(self, place: Place, *old: Any) -> None:
        """Only what outlives the call matters. Arrays have marks of their own."""
        if type(place) is not Elements and (
            self.reads.is_outside(place.owner) or id(place.owner) in self.paths
        ):
            super().record(place, *old)

    def will_write_argument(self, base: Array) -> bool:
        is_reachable = id(base) in self.paths or self.reads.is_outside(sharing.origin_of(base))
        return self.name != "trace" and is_reachable and super().will_write_argument(base)

    # Inputs.

    def _copy(
        self, original: Tree, leaves: list[Any], signature: Signature, names: list[str], path: Path
    ) -> tuple[Tree, list[Any]]:
        """What the function sees of `original`, whose leaves these are, and the inputs in that."""
        described = zip(leaves, signature.leaves, names)
        dynamic = [(x, kind, name) for x, kind, name in described if isinstance(kind, Dynamic)]
        inputs = [self.trace.new_input(kind.type, name) for _, kind, name in dynamic]
        given = [self.argument(x, kind.form, leaf) for x, (leaf, kind, _) in zip(inputs, dynamic)]
        self._inputs |= {id(x): tracer.var for x, tracer in zip(given, inputs)}
        copy = signature.fill(given)
        if not path:
            self._given = given
        self.reads.reach_all(signature.static_values)
        for theirs, ours, own_path in paired(original, copy, path):
            if ours is not theirs and (type(ours) is type(theirs) or is_handle(ours)):
                self.paths[id(ours)] = own_path
                self._kept.append(ours)
                self.reads.reach(type(theirs))
            else:
                self.reads.reach(ours)
        return copy, inputs

    def take_arguments(
        self, function: Function, given: Tree, leaves: list[Any], signature: Signature
    ) -> Tree:
        """`(args, kwargs)` as the function sees them."""
        names, paths = dict(enumerate(parameter_names(function))), signature.structure.paths()
        described = [f"argument `{names.get(path[1], path[1])}`" for path in paths]
        copy, inputs = self._copy(given, leaves, signature, described, ())
        outside_objects = set(trees.flatten_in_order(given)[1].paths())
        dynamic = (
            each for each in zip(leaves, paths, signature.leaves) if isinstance(each[2], Dynamic)
        )
        for x, (leaf, path, _) in zip(inputs, dynamic):
            if type(leaf) is int:
                self._bets.make(Bet(Stake.INTEGER, path), [x])
            elif path not in outside_objects:
                self._bets.make(Bet(Stake.OBJECT), [x])
        return copy

    def take_state(self, places: list[Place]) -> None:
        """Put inputs in these places, for as long as the attempt lasts."""
        for position, place in enumerate(places):
            signature, values, leaves = describe_state(held := place.get())
            names = [f"{place}, which the function changes"] * len(leaves)
            copy, inputs = self._copy(held, leaves, signature, names, (2, position))
            self.state[place.key] = State(place, signature, values, inputs)
            self._bets.make(Bet(Stake.STATE, place.key), inputs)
            if type(place) is WholeArray:
                self.session.memory.add(held, copy)
            elif type(place) is Count:
                self.session.length_offsets[id(place.owner)] = inputs[0] - held
            else:
                self._replaced.append((place, held))
                place.set(copy)

    def call(self, function: Function, args: Any, kwargs: Any) -> Any:
        self.reads.reach(function)
        result = invoke(function, *args, **kwargs)
        self._bets.prefer_known(self.session.unused_texts.values())
        return result

    # What it turned out to change.

    def _written_arrays(self) -> Iterator[tuple[RealArray, Array]]:
        """The outside arrays whose shadows were written to, other than state."""
        for array, base in self.session.memory.shadows():
            if (
                id(base) not in self.paths
                and self.reads.is_outside(array)
                and sharing.was_written(base)
            ):
                yield array, base

    def new_state(self) -> list[Place]:
        """The places that it read and then changed, and that are not yet inputs."""
        found: list[Place] = []
        for place, old in self.journal.values():
            is_read = type(place) is Items and id(place.owner) in self.reads.containers
            if is_read and isinstance(place.owner, list) and len(old) == len(place.owner):
                for position, value in enumerate(old):
                    self.reads.place(Item(place.owner, position), value)
        for key, (place, value) in self.reads.places.items():
            written = key if key in self.journal else Items(place.owner).key
            is_repeated = written in self.journal and written not in self.session.unrepeated
            if (
                is_repeated
                and not is_same(place.get(), value)
                and describe_state(value)[1]
                and value is not UNBOUND
            ):
                found.append(place)
        held = [held for _, held in self._replaced] + [self.reads.places[p.key][1] for p in found]
        taken = {id(owner_of(x)) for x in reachable(held, contents) if can_be_shadowed(x)}
        arrays = self.reads.written_arrays() + [
            owner_of(array) for array, _ in self._written_arrays()
        ]
        arrays = list(
            {id(x): x for x in arrays if can_be_shadowed(x) and id(x) not in taken}.values()
        )
        found += map(WholeArray, arrays)
        lost = self._bets.lost
        return [p for p in found if p.key not in self.state and Bet(Stake.STATE, p.key) not in lost]

    def results(
        self, result: Any, writer: RecipeWriter
    ) -> tuple[Signature, list[Value], Recipe | None]:
        is_irregular = any(
            isinstance(x, Choice | Run)
            for x in reachable([result], self._inside)
            if not is_handle(x)
        )
        if is_irregular and self._bets.has_effects:
            return *describe(None, self.name), writer.recipe(result)
        result = opened(finished(result), as_child=keeping_python_type)
        signature, values = describe(result, self.name, read)
        self.aliases = aliases_among(self._given, signature.dynamic_among(result))
        return signature, values, None

    def _inside(self, value: Any) -> Any:
        return () if self.reads.is_outside(value) or callable(value) else contents(value)

    def stores(self, writer: RecipeWriter) -> list[WriteBack]:
        found = []

        def add(
            action: Any, owner: Any, key: Hashable, value: Any, is_addition: bool = False
        ) -> None:
            outputs, writer.used = frozenset(writer.used), set()
            path = self.paths.get(id(owner), (None,))
            is_whole_state = path[0] == 2 and is_handle(owner) and len(path) == 2
            target = id(sharing.origin_of(owner) if is_whole_state else owner), key
            is_of_argument = path[0] is not None and not is_whole_state
            found.append(
                WriteBack(
                    action,
                    writer.recipe(owner),
                    value,
                    outputs,
                    target,
                    is_addition,
                    is_of_argument,
                )
            )

        writer.used = set()
        for base in filter(sharing.was_written, self.written.values()):
            if id(base) in self.paths:
                add(stores.overwriting, base, None, writer.value(base))
                found[-1] = found[-1]._replace(replaces=self._inputs.get(id(base)))
        for array, base in self._written_arrays():
            add(stores.overwriting, array, None, writer.value(base))
        for key, (place, old) in self.journal.items():
            owner, new = place.owner, place.get()
            if key in self.session.unrepeated:
                continue
            if type(place) is not Items:
                add(stores.setting(type(place), place.name), owner, key, writer.recipe(new))
            elif (added := _added(owner, old, new)) is not None:
                add(stores.extending, owner, None, writer.items(added), True) if added else None
            elif (
                isinstance(owner, list)
                and len(old) == len(new)
                and not any(isinstance(x, Run) for x in new if not is_handle(x))
            ):
                for i in (i for i in range(len(new)) if new[i] is not old[i]):
                    add(stores.setting(Item, i), owner, Item(owner, i).key, writer.recipe(new[i]))
            else:
                self.session.note_read_of_all(owner)
                add(stores.setting(Items, None), owner, None, writer.items(new))
        return found

    def undo_all(self, *, is_final: bool = False) -> None:
        """Leave all as it was, but if it `is_final`, keep the changes that will not be stored."""
        kept = [
            (p, p.get()) for key, (p, _) in self.journal.items() if key in self.session.unrepeated
        ]
        self.undo()
        for place, held in reversed(self._replaced):
            place.set(held)
        if is_final:
            for place, value in kept:
                place.set(value)
                self.reads.places.pop(place.key, None)
                self.reads.containers.pop(id(place.owner), None)
        else:
            self.reads.restore_arrays()
        self.journal, self._replaced, self.trace.listener = {}, [], None
        self.session.leave(self)


def _added(container: Any, old: list[Any], new: list[Any]) -> list[Any] | None:
    if not isinstance(container, set):
        return appended_to(old, new)
    return [x for x in new if x not in set(old)] if container >= set(old) else None
