"""What a user's array must know about the code that it is used in.

Each trace carries a `Scope`, which only the handle layer acts on. Primitives, rules and the
compiler never look at one.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Protocol


@dataclass(frozen=True, slots=True)
class Scope:
    """How arrays behave directly inside one trace."""

    # No transform is running, so users hold plain arrays rather than handles.
    is_plain: bool = False
    # The trace follows arrays and not only operations, as a `Tape` does: each value that an array
    # takes must go through `Trace.adopt`, even if no operation made it, as after `x.copy()`.
    tracks_arrays: bool = False
    # This is inside `no_grad`, so results are constants to the enclosing derivatives.
    stops_gradients: bool = False


class Listener(Protocol):
    """The front end, as arrays see it. They tell it of what reaches beyond their own trace."""

    def admits(self, base: Any) -> bool:
        """Whether an argument, or an array from outside, may be written to. If so, it is next."""

    def note_refusal(self, error: Any) -> None:
        """`error` is about to be raised where the plain run would go on."""

    def text_for(self, array: Any, spec: str) -> str:
        """What stands for a value in a string, while the value itself is hidden."""


PLAIN, TRANSFORMED = Scope(is_plain=True), Scope()
