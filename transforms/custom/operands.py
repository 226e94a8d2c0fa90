"""Splits arguments into their traced values and the rest, which may be put together much later.

A solver's rule is traced only when a derivative needs it, and by then the traces of the call may
have ended. So its functions close over nothing traced: they get all that as arguments.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from fnad.core import trees
from fnad.core.program import Program, split
from fnad.core.tracing import Tracer
from fnad.core.trees import Tree
from fnad.core.types import Value, type_of
from fnad.numpy.handles.convert import read
from fnad.transforms.boundary import form_of, natural_form
from fnad.transforms.control.programs import build
from fnad.transforms.custom.calls import as_writable, is_array


class Blanks:
    """A pytree with its traced values taken out. Calling it with others fills those in."""

    def __init__(self, tree: Tree) -> None:
        leaves, self._structure = trees.flatten_in_order(tree)
        self._forms = {i: form_of(leaf) for i, leaf in enumerate(leaves) if is_array(leaf)}
        self._leaves = [read(x) if i in self._forms else x for i, x in enumerate(leaves)]
        self._places = [i for i in self._forms if isinstance(self._leaves[i], Tracer)]
        self.types = [type_of(self._leaves[i]).declared for i in self._places]

    @classmethod
    def of(cls, tree: Tree) -> tuple[Blanks, list[Value]]:
        """The blanks, and the values that they were made of."""
        blanks = cls(tree)
        values = [blanks._leaves[i] for i in blanks._places]
        for i in blanks._places:
            blanks._leaves[i] = None
        return blanks, values

    def __call__(self, values: Sequence[Value]) -> Tree:
        leaves: list[Any] = list(self._leaves)
        for i, value in zip(self._places, values, strict=True):
            leaves[i] = value
        for i, form in self._forms.items():
            leaves[i] = as_writable(leaves[i], form)
        return self._structure.unflatten(leaves)


def values_of_leaves(tree: Tree) -> list[Value]:
    return list(map(read, trees.flatten(tree)[0]))


def program_of(function: Callable[..., Tree], blanks: Blanks, *models: Tree) -> Program:
    """`function(*trees like models, *arguments)`, as a program of the blanks and then the trees.

    The leaves of `models` are types.
    """
    types, structure = trees.flatten(models)

    def on_values(*values: Value) -> list[Value]:
        operands, rest = split(values, len(blanks.types))
        given: Any = structure.unflatten([as_writable(x, natural_form(x)) for x in rest])
        return values_of_leaves(function(*given, *blanks(operands)))

    return build(on_values, [*blanks.types, *types])
