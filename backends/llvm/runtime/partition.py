"""Splits a module into parts that several cores can compile at once.

A function moves out together with copies of all that it calls, so the parts that move need nothing
from elsewhere, and the part that stays imports their functions by address.
"""

from __future__ import annotations

import re
from collections.abc import Container, Iterable
from dataclasses import dataclass

from fnad.backends.llvm.builder import IRModule

LEAST_LINES_IN_PART = 120
# Functions whose names start with this get a part of their own, as their passes are slow.
SCALAR_LOOP = "scalar_loop"

# With the C library's functions, their addresses must fit the room that `engine` leaves for them.
_MOST_IMPORTS = 400

_NAME = re.compile(r"@([\w.]+)")
_INLINED_NAME = re.compile(r"@([\w.]+)\(.*alwaysinline")
_LINES_OF_OVERHEAD = 20  # what a function costs before its first instruction


@dataclass(frozen=True)
class Part:
    """LLVM IR, and the functions that it needs from earlier parts."""

    source: str
    imports: tuple[str, ...] = ()
    has_scalar_loops: bool = False


class _CallGraph:
    def __init__(self, module: IRModule) -> None:
        self.texts, self._address_table = module.definitions, module.address_table()
        self.uses = {
            name: set(_NAME.findall(text)) & self.texts.keys() for name, text in self.texts.items()
        }
        self.exported = [
            n for n, text in self.texts.items() if re.match("define (?!internal)", text)
        ]
        self.lines: dict[str, int] = {}  # after inlining; callees are defined before their callers
        self.inlined: set[str] = set()
        for name, text in self.texts.items():
            inlined = _INLINED_NAME.findall(text) if "alwaysinline" in text else []
            self.inlined.update(inlined)
            self.lines[name] = text.count("\n") + sum(self.lines.get(each, 0) for each in inlined)

    def reach(self, roots: Iterable[str], stop_at: Iterable[str] = ()) -> set[str]:
        found, pending = set(stop_at), list(roots)
        while pending:
            if (name := pending.pop()) not in found:
                found.add(name)
                pending += self.uses[name]
        return found.difference(stop_at)

    def cost(self, names: set[str]) -> int:
        emitted = (self.lines[name] for name in names - self.inlined)
        return sum(lines + _LINES_OF_OVERHEAD for lines in emitted if lines)

    def can_copy(self, name: str) -> bool:
        """All but variables can be."""
        return not (self.texts[name].startswith("@") and " global " in self.texts[name])

    def source(self, names: set[str], exporting: Container[str] = ()) -> str:
        """These definitions, any that are not symbols, such as metadata, and the address table."""
        texts = (
            _exported(text) if name in exporting else text
            for name, text in self.texts.items()
            if name in names or not text.startswith(("define", "declare", "@"))
        )
        return "\n".join([*texts, self._address_table])


def partition(module: IRModule, most: int) -> list[Part]:
    """Any scalar loops, then up to `most` parts of equal cost. Only the last has imports."""
    moved = [name for name in module.definitions if name.startswith(SCALAR_LOOP)]
    if most < 2 and not moved:
        return [Part(str(module))]
    graph = _CallGraph(module)
    moved = [name for name in moved if all(map(graph.can_copy, graph.reach([name])))]
    del moved[_MOST_IMPORTS:]
    parts = [Part(graph.source(graph.reach(moved), moved), has_scalar_loops=True)] if moved else []
    live = graph.reach(graph.exported, moved)
    count = min(most, graph.cost(live) // LEAST_LINES_IN_PART)
    if count < 2 and not moved:
        return [Part(str(module))]
    emitted = live - graph.inlined
    needs = {name: graph.reach([name]) for name, n in graph.lines.items() if n and name in emitted}
    movable = [name for name, needed in needs.items() if all(map(graph.can_copy, needed))]
    movable = [name for name in movable if needs[name].isdisjoint(moved)]
    movable.sort(key=lambda name: -graph.cost(needs[name]))

    staying = live
    for parts_left in range(count, 1, -1):
        room, roots, contents = 1.15 * graph.cost(staying) / parts_left, set[str](), set[str]()
        for name in movable:
            added = graph.cost(needs[name] - contents)
            if name in staying and added <= room and len(moved) + len(roots) < _MOST_IMPORTS:
                roots.add(name)
                contents |= needs[name]
                room -= added
        if graph.cost(contents) < LEAST_LINES_IN_PART / 2:
            break
        parts.append(Part(graph.source(contents, exporting=roots)))
        moved += sorted(roots)
        staying = graph.reach(graph.exported, stop_at=moved)
    declarations = (_declared(graph.texts[name]) for name in moved)
    return [*parts, Part("\n".join([graph.source(staying), *declarations]), tuple(moved))]


def _exported(definition: str) -> str:
    return definition.replace("define internal ", "define ", 1)


def _declared(definition: str) -> str:
    return "declare" + _exported(definition).removeprefix("define").partition(" {\n")[0]
