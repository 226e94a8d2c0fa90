"""Arguments that an option of `jit` picks, by position or by name."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from fnad.transforms.boundary import (
    Function,
)
from fnad.transforms.signatures import (
    parameter_names,
)


class ChosenArguments(NamedTuple):
    """Some of a function's arguments."""

    numbers: frozenset[int]
    names: frozenset[str]

    @staticmethod
    def of(
        numbers: int | Sequence[int] | None, names: str | Iterable[str] | None
    ) -> ChosenArguments:
        numbers = numbers if isinstance(numbers, Iterable) else [] if numbers is None else [numbers]
        names = [names] if isinstance(names, str) else names or ()
        return ChosenArguments(frozenset(map(operator.index, numbers)), frozenset(names))

    def as_keywords(self, prefix: str) -> dict[str, Any]:
        return {f"{prefix}_argnums": tuple(self.numbers), f"{prefix}_argnames": tuple(self.names)}

    def completed(self, fun: Function) -> ChosenArguments:
        """With both the position and the name of each, as it may be passed either way."""
        pairs = enumerate(parameter_names(fun) if any(self) else [])
        found = {i: name for i, name in pairs if i in self.numbers or name in self.names}
        return ChosenArguments(self.numbers.union(found), self.names.union(found.values()))
