"""Lets a debugger see what one thread computes on real arrays, under whatever traces."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from fnad.core.types import Value

if TYPE_CHECKING:
    from fnad.core.backend import Kernels
    from fnad.core.primitive import Primitive


class Observer(Protocol):
    def run(
        self, kernels: Kernels, primitive: Primitive, args: Sequence[Value], params: Any
    ) -> Any:
        """Perform an operation in the backend's place."""

    def step(self, name: str, function: Callable[[], Any], inputs: Any) -> Any:
        """Call `function`, which may compute from `inputs` without going through primitives."""


# The observer of each thread that has one. Hot paths test this dict for being empty, which is
# quicker than reading a thread-local variable.
OBSERVERS: dict[int, Observer] = {}


def current_observer() -> Observer | None:
    return OBSERVERS.get(threading.get_ident())


def with_observed_rules(primitive: Primitive) -> Primitive:
    """A stand-in whose derivative rules each count as one step for the observer.

    On real arrays a rule's operators go straight to NumPy, so the observer would miss them.
    """

    def as_step(rule: Callable[..., Any]) -> Callable[..., Any]:
        name = f"the derivative of {primitive}"
        return lambda *args, **params: observed(name, lambda: rule(*args, **params), *args)

    rules = {name: as_step(getattr(primitive, name)) for name in ("vjp", "jvp")}
    return primitive.with_rules(**rules)


def observed(name: str, function: Callable[[], Any], *inputs: Any) -> Any:
    """`function()`, as one step for this thread's observer."""
    observer = current_observer()
    return observer.step(name, function, inputs) if observer else function()
