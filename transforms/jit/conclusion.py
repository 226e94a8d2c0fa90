"""From an attempt that went through to the end: the program, its guards, and its stores."""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fnad.backends.compiler.pruning import prune
from fnad.core.program import Constant, Program, evaluate
from fnad.core.trees import Tree
from fnad.core.types import Value
from fnad.transforms.aliasing import Aliases
from fnad.transforms.frontend.flow.folding import dependent_outputs, without_effects
from fnad.transforms.frontend.state.bets import Bets, LoopReport
from fnad.transforms.frontend.state.guards import Check
from fnad.transforms.frontend.state.places import Count, Item
from fnad.transforms.frontend.state.structures import reachable, values_of_parts
from fnad.transforms.jit.attempts import Attempt
from fnad.transforms.jit.recipes import Kitchen, RecipeWriter
from fnad.transforms.jit.staleness import watch
from fnad.transforms.jit.stores import Stores, WriteBack, carry_out
from fnad.transforms.signatures import Signature, Staged


@dataclass
class TracedCall(Staged):
    """Its program also takes the state, and after the results gives what the stores need."""

    arguments: Signature
    loops: tuple[LoopReport, ...]
    stores: Stores | None
    aliases: Aliases
    # By id, the outside objects among the fixed parts of its result, if others of those are new.
    shared_parts: dict[int, Any] | None
    # Whether the function fills in something that it found missing, such as a cache.
    outdates_itself: bool
    # `finish(counts)` gives the staleness check. If the trace `counts`, it first advances counters.
    finish: Callable[[bool], Check]

    def written_inputs(self) -> dict[int, int]:
        """For each output that is stored over an input, that input, if no other array shares it."""
        if not self.stores or self.stores.overlaps:
            return {}
        inputs = {var: i for i, var in enumerate(self.program.inputs) if var.type.shape}
        return {
            len(self.results.dynamic) + min(store.outputs): inputs[store.replaces]
            for store in self.stores.stores
            if store.replaces and store.replaces in inputs
        }

    def concluded(self, everything: Tree, outs: Sequence[Any]) -> Tree:
        """The result of a call, from the program's outputs, after making its stores."""
        count = len(self.results.dynamic)
        results = self.results
        if self.shared_parts is not None:  # Each call of the function would make those anew.
            structure = copy.deepcopy(results.structure, dict(self.shared_parts))
            results = results._replace(structure=structure)
        result = results.fill(outs[:count])
        if self.stores:
            kitchen = Kitchen(everything, outs[count:])
            result = self.stores.result(kitchen) if self.stores.result else result
            carry_out(self.stores.stores, kitchen)
        return result


class Conclusion:
    def __init__(self, attempt: Attempt, bets: Bets, result: Any) -> None:
        self._attempt, self._bets = attempt, bets
        writer = RecipeWriter(attempt.session, attempt.paths)
        self._results, values, self._recipe = attempt.results(result, writer)
        self._for_result = set(range(len(writer.outputs)))
        self._stores = attempt.stores(writer)
        self._program, self._captured = attempt.trace.finish([*values, *writer.outputs])
        self._n_results = len(values)
        self._state_of = {x.var: key for key, state in attempt.state.items() for x in state.inputs}

    def _wanting(self, outputs: Iterable[int], *, results: bool) -> list[bool]:
        chosen, count = set(outputs), len(self._program.outputs) - self._n_results
        return [results] * self._n_results + [i in chosen for i in range(count)]

    def _is_counter(self, store: WriteBack, live: set[Hashable], dependent: list[bool]) -> bool:
        """Whether it only keeps a count or a log, which nothing that matters is computed from."""
        owner, key = store.target
        own = [
            k
            for k, state in self._attempt.state.items()
            if id(state.place.owner) == owner and key in (k, None)
        ]
        is_read = owner in self._attempt.reads.containers or any(
            id(place.owner) == owner
            and k not in self._attempt.state
            and type(place) in (Item, Count)
            for k, (place, _) in self._attempt.reads.places.items()
        )
        is_own_affair = (store.is_addition and not is_read) or (not store.is_addition and bool(own))
        is_fed = any(dependent[self._n_results + i] for i in store.outputs)
        return is_own_affair and not is_fed and live.isdisjoint(own) and not store.is_of_argument

    def _repeated(self) -> tuple[list[WriteBack], set[Hashable]]:
        """The stores that every call must make, and the state that they and the results need."""
        program, live = self._program, set[Hashable]()
        while self._stores or self._state_of:
            matters = [
                var not in self._state_of or self._state_of[var] in live for var in program.inputs
            ]
            dependent = dependent_outputs(program, matters)
            repeated = [s for s in self._stores if not self._is_counter(s, live, dependent)]
            outputs = self._for_result.union(*[store.outputs for store in repeated])
            used = prune(program, self._wanting(outputs, results=True)).last_uses
            needed = {key for var, key in self._state_of.items() if var in used}
            if needed <= live:
                return repeated, live
            live |= needed
        return [], live

    def _evaluated(self, stores: list[WriteBack]) -> dict[int, Value]:
        """The outputs that these stores need, which depend on state alone."""
        outputs = sorted(set[int]().union(*[store.outputs for store in stores]))
        if not outputs:
            return {}
        part = prune(without_effects(self._program), self._wanting(outputs, results=False))
        given = {
            x.var: v
            for each in self._attempt.state.values()
            for x, v in zip(each.inputs, each.values)
        }
        return dict(
            zip(outputs, evaluate(Program(list(given), part.nodes, part.outputs), *given.values()))
        )

    def _known_stores(self) -> list[WriteBack]:
        """If the program will not be run with its stores, those of known values happen now."""
        dependent = dependent_outputs(self._program, [True] * len(self._program.inputs))
        known = {i for i, flag in enumerate(dependent[self._n_results :]) if not flag}
        return [s for s in self._stores if s.outputs <= known and not s.is_of_argument]

    def staged(self, arguments: Tree, signature: Signature) -> TracedCall:
        attempt, reads, has_effects = self._attempt, self._attempt.reads, self._bets.has_effects
        repeated, live = self._repeated() if has_effects else ([], set())
        once = (
            [s for s in self._stores if s not in repeated] if has_effects else self._known_stores()
        )
        outs, changed = self._evaluated(once), {store.target[1] for store in repeated}
        attempt.undo_all(is_final=True)
        everything = (*arguments, [state.place.get() for state in attempt.state.values()])
        state = [each.place for each in attempt.state.values()]
        check = reads.finish(state).compile() if has_effects else bool

        def finish(counts: bool) -> Check:
            carry_out(once if counts else [], Kitchen(everything, outs))
            if not (has_effects and reads.unseen):
                return check
            unseen = watch(*reads.unseen.values())
            return lambda: check() and unseen()

        stores = (
            self._each_call(repeated, live, everything)
            if repeated or live or self._recipe
            else None
        )
        loops, outdates_itself = (
            tuple(self._bets.loops.values()),
            not changed.isdisjoint(reads.places.keys() - attempt.state.keys()),
        )
        program = self._final_program(repeated, live)
        return TracedCall(
            program,
            self._captured,
            self._results,
            signature,
            loops,
            stores,
            attempt.aliases,
            self._shared_parts(),
            outdates_itself,
            finish,
        )

    def _shared_parts(self) -> dict[int, Any] | None:
        def is_copied(x: Any) -> bool:
            return type(x) in (list, dict, set, tuple) and not self._attempt.reads.is_outside(x)

        inside = lambda x: values_of_parts(x) if is_copied(x) else ()
        found = list(reachable(self._results.static_values, inside))
        if not any(is_copied(x) and type(x) is not tuple for x in found):
            return None
        return {id(x): x for x in found if not is_copied(x)}

    def _final_program(self, repeated: list[WriteBack], live: set[Hashable]) -> Program:
        program = self._program
        if len(program.outputs) > self._n_results:
            needed = self._for_result.union(*[store.outputs for store in repeated])
            pairs = zip(program.outputs, self._wanting(needed, results=True))
            outputs = [var if is_needed else Constant(np.False_) for var, is_needed in pairs]
            program = prune(
                Program(
                    program.inputs, program.nodes, outputs[: None if needed else self._n_results]
                )
            )
        inputs = [x for x in program.inputs if x not in self._state_of or self._state_of[x] in live]
        return (
            program
            if len(inputs) == len(program.inputs)
            else Program(inputs, program.nodes, program.outputs)
        )

    def _each_call(
        self, repeated: list[WriteBack], live: set[Hashable], everything: Tree
    ) -> Stores:
        attempt = self._attempt
        arrays = [x for x in attempt.arguments if id(x) in attempt.paths]
        arrays.sort(key=lambda x: id(x) not in attempt.written)
        taken = {id(state.place.owner) for state in attempt.state.values()}
        stores = Stores(
            [
                (each.place, each.signature if key in live else None)
                for key, each in attempt.state.items()
            ],
            repeated,
            self._recipe,
            [attempt.paths[id(x)] for x in arrays],
            sum(id(x) in attempt.written for x in arrays),
            [array for key, array in attempt.reads.arrays.items() if key not in taken],
        )
        stores.overlaps = stores.overlaps_in(everything)
        return stores
