"""Cuts a program into segments: groups of operations that depend on the same inputs.

Such operations mostly run together or not at all, so a segment is compiled as a whole.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from fnad.backends.execution import RecentlyUsed
from fnad.core.program import Node, Program, Var
from fnad.graph.fingerprints import Labels, fingerprints
from fnad.graph.tidying import tidied
from fnad.primitives.masked_programs import marks_derivatives, masked

# An imaginary input that changes on every call. Operations with effects depend on it, so they
# always run.
EFFECTS = -1

_MOST_REMEMBERED = 256

Sources = frozenset[int]


def _is_worth_keeping(node: Node) -> bool:
    """Elementwise operations and moves are cheap to repeat, and to keep them would stop fusion."""
    primitive = node.primitive
    return not (
        primitive.signature or primitive.recomputed or primitive.moves or primitive.overwrites
    )


class Schedule:
    """A traced program, with the positions of the inputs that each of its values depends on."""

    def __init__(self, traced: Program, input_names: Sequence[str]) -> None:
        self.input_names = input_names
        self.program = program = tidied(masked(traced)[0] if marks_derivatives(traced) else traced)
        self.sources = {var: frozenset([i]) for i, var in enumerate(program.inputs)}
        self._segment_of: dict[Node, Sources] = {}
        # The values that are cached: costly ones, and those that are used outside their segment.
        self._kept, effects = set(program.outputs), frozenset([EFFECTS])
        for node in program.nodes:
            operands = [var for var in node.inputs if var in self.sources]
            own = Sources().union(*map(self.sources.__getitem__, operands))
            if node.has_effects:
                own = effects = own | effects  # Depend on the earlier effects, to stay after them.
            self._kept.update(var for var in operands if self.sources[var] != own)
            self._kept.update(node.outputs if _is_worth_keeping(node) else ())
            self.sources.update(dict.fromkeys(node.outputs, own))
            self._segment_of[node] = own
        self._steps: RecentlyUsed[list[Program]] = RecentlyUsed(_MOST_REMEMBERED)
        self._segments: RecentlyUsed[Program] = RecentlyUsed(_MOST_REMEMBERED)
        self._fingerprints: RecentlyUsed[dict[Var, bytes]] = RecentlyUsed(4)

    def needed(self, known: Collection[Var], wanted: Iterable[Var] | None = None) -> list[Node]:
        """The nodes that must run to get from `known` to `wanted`, or else to finish a call."""
        missing, nodes = set(self.program.outputs if wanted is None else wanted), []
        for node in reversed(self.program.nodes):
            is_wanted = any(var in missing and var not in known for var in node.outputs)
            if is_wanted or (wanted is None and node.has_effects):
                missing.update(node.inputs)
                nodes.append(node)
        return nodes[::-1]

    def steps(self, known: frozenset[Var]) -> list[Program]:
        """The parts of segments that finish a call, in an order in which they can run."""
        if (steps := self._steps.get(known)) is None:
            groups: defaultdict[Sources, list[Node]] = defaultdict(list)
            for node in self.needed(known):
                groups[self._segment_of[node]].append(node)
            steps = [self._part(tuple(groups[own])) for own in sorted(groups, key=len)]
            self._steps.put(known, steps)
        return steps

    def _part(self, nodes: tuple[Node, ...]) -> Program:
        """The same nodes give the same program, which holds their compiled code."""
        if (part := self._segments.get(nodes)) is None:
            made = dict.fromkeys(var for node in nodes for var in node.outputs)
            used = dict.fromkeys(v for node in nodes for v in node.inputs if v in self.sources)
            inputs = [var for var in used if var not in made]
            part = Program(inputs, nodes, [var for var in made if var in self._kept])
            self._segments.put(nodes, part)
        return part

    def downstream(self, starts: Collection[Node]) -> list[Node]:
        """These nodes, and all that depend on them."""
        reached: set[Var] = set()
        nodes = []
        for node in self.program.nodes:
            if node in starts or not reached.isdisjoint(node.inputs):
                reached.update(node.outputs)
                nodes.append(node)
        return nodes

    def fingerprints(self, labels: Labels) -> dict[Var, bytes]:
        if (found := self._fingerprints.get(labels)) is None:
            self._fingerprints.put(labels, found := fingerprints(self.program, labels))
        return found
