"""What an `incremental` function knows between calls, and how a call brings that up to date."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from fnad.backends import execution
from fnad.backends.placement import copied
from fnad.core.program import Constant, Node, Program, Var, all_nodes, evaluate
from fnad.core.types import RealArray
from fnad.graph.segments import EFFECTS, Schedule
from fnad.numpy.handles.plain import same_bits

# A segment with fewer operations is interpreted: fusing so few would not repay compiling them.
_FEWEST_COMPILED = 4


@dataclass(frozen=True)
class Cache:
    """Copies of a call's inputs, and results that follow from them.

    It never changes, so a call that raises loses nothing, and two functions can share one.
    """

    schedule: Schedule
    values: Mapping[Var, RealArray]
    # Whether what the traced function read from outside is still as it was.
    is_fresh: Callable[[], bool]

    @classmethod
    def of_inputs(
        cls, schedule: Schedule, args: Sequence[RealArray], is_fresh: Callable[[], bool]
    ) -> Cache:
        return cls(schedule, dict(zip(schedule.program.inputs, map(copied, args))), is_fresh)

    @property
    def nbytes(self) -> int:
        return sum(value.nbytes for value in self.values.values())

    def for_call(
        self, schedule: Schedule, args: Sequence[RealArray], is_fresh: Callable[[], bool]
    ) -> Cache:
        """What still holds for a call with `args`, which may be of another program."""
        if schedule is not self.schedule:
            return Cache(schedule, self._carried_over(schedule, args), is_fresh)
        pairs = enumerate(zip(schedule.program.inputs, args))
        new = {i: (var, copied(x)) for i, (var, x) in pairs if not _is_same(self.values[var], x)}
        changed, sources = {EFFECTS, *new}, schedule.sources
        kept = {var: x for var, x in self.values.items() if changed.isdisjoint(sources[var])}
        return Cache(schedule, kept | dict(new.values()), is_fresh)

    def _carried_over(self, schedule: Schedule, args: Sequence[RealArray]) -> dict[Var, RealArray]:
        """The values that another program computes in the same way, from equal inputs."""
        ours = self.schedule.program
        inputs = [self.values[var] for var in ours.inputs]

        def equal_input(position: int, x: RealArray) -> int | None:
            nearest_first = sorted(range(len(inputs)), key=lambda i: abs(i - position))
            return next((i for i in nearest_first if _is_same(inputs[i], x)), None)

        labels = tuple(map(equal_input, range(len(args)), args))
        # An opaque function may read whatever has changed outside.
        doubtful = [] if self.is_fresh() else list(filter(_runs_user_code, ours.nodes))
        dropped = {var for node in self.schedule.downstream(doubtful) for var in node.outputs}
        digests = self.schedule.fingerprints(tuple(range(len(inputs))))
        by_digest = {digests[var]: x for var, x in self.values.items() if var not in dropped}
        found = {
            var: by_digest[digest]
            for var, digest in schedule.fingerprints(labels).items()
            if digest in by_digest and EFFECTS not in schedule.sources[var]
        }
        pairs = zip(schedule.program.inputs, args)
        return found | {var: copied(x) for var, x in pairs if var not in found}

    def completed(self) -> tuple[Cache, int]:
        """This with the program's outputs, and the number of operations that had to run."""
        values, executed = dict(self.values), 0
        for part in self.schedule.steps(frozenset(values)):
            args = [values[var] for var in part.inputs]
            is_small = len(part.nodes) < _FEWEST_COMPILED
            values.update(
                zip(part.outputs, part(*args) if is_small else execution.run(part, *args))
            )
            executed += len(part.nodes)
        return replace(self, values=values), executed

    def read(self, wanted: Sequence[Var]) -> list[RealArray]:
        """Values that are kept, or else follow from those that are."""
        if all(var in self.values for var in wanted):
            return [self.values[var] for var in wanted]
        nodes = self.schedule.needed(self.values, wanted)
        made = {var for node in nodes for var in node.outputs}
        given = {var: x for var, x in self.values.items() if var not in made}
        return evaluate(Program(list(given), nodes, wanted), *given.values())

    def dirty_nodes(self) -> list[Node]:
        """The operations that a call with the same inputs would run."""
        sources = self.schedule.sources
        return self.schedule.needed({var for var in self.values if EFFECTS not in sources[var]})

    def without(self, nodes: Collection[Node]) -> Cache:
        """This less what `nodes` lead to, so that just those operations have to run again."""
        dirty = self.schedule.downstream({*nodes, *self.dirty_nodes()})
        dropped = {var for node in dirty for var in node.outputs}
        operands = {var for node in dirty for var in node.inputs if type(var) is not Constant}
        frontier = list(operands - dropped)
        kept = {var: x for var, x in self.values.items() if var not in dropped}
        return replace(self, values=kept | dict(zip(frontier, self.read(frontier))))


def _is_same(kept: RealArray, given: RealArray) -> bool:
    return type(kept) is type(given) and same_bits(kept, given)


def _runs_user_code(node: Node) -> bool:
    inner = (each for program in node.subprograms() for each in all_nodes(program))
    return any(each.primitive.runs_user_code for each in (node, *inner))
