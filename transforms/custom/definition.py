"""A custom function as the transforms see it, and the errors that name it."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fnad.core.errors import ArgumentError, EscapedTracerError, TracedValueError, UnsupportedError
from fnad.core.trees import Tree
from fnad.transforms.boundary import Function
from fnad.transforms.frontend.crossing import call_user

# The arguments that are not differentiated, by keyword or by position.
Settings = dict[Any, Any]

CLOSED_OVER = "a value that it closes over"


@dataclass(eq=False)
class Definition:
    """The user's functions, in one calling convention. `args` are the differentiable arguments.

    evaluate(args, settings)
        The result. If it is None, `forward` serves.
    forward(args, settings, needs)
        The result, and a pytree of what `backward` needs. `needs` has a flag for each argument.
    backward(saved, settings, needs, cotangent)
        The gradients, as the user returned them.
    jvp(args, settings, tangents)
        The result and its tangent. A function has either this rule or the two above.
    """

    name: str
    # Says how to give it a derivative, while it has none.
    cure: str
    evaluate: Function | None = None
    forward: Function | None = None
    backward: Function | None = None
    jvp: Function | None = None
    opaque: bool = False
    # If it was given a name for the registry: the `origin` of its function.
    origin: str | None = None
    # How many results it has, as far as its rule or its last call has shown.
    n_outputs: int | None = None
    out_like: Callable[[Sequence[Tree], Settings], Tree] | None = None

    @property
    def registered(self) -> bool:
        """Whether its name leads to it, or to a later run of the same code."""
        return self.name in FUNCTIONS and origin(FUNCTIONS[self.name]) == self.origin

    def run(self, part: str, *args: Any) -> Any:
        """Call one of the functions above, and say in its errors which one that was."""
        function = getattr(self, part)
        if function is None:
            missing = "derivative" if self.evaluate else "backward"
            raise UnsupportedError(
                f"The custom function {self.name} is differentiated, but has no {missing} rule."
                f" {self.cure}"
            )
        try:
            return call_user(function, *args)
        except EscapedTracerError as error:
            raise not_differentiable(self.name, CLOSED_OVER) from error
        except (TracedValueError, UnsupportedError) as error:
            where = "function" if part == "evaluate" else f"{part} rule"
            raise type(error)(
                f"{error}\nThat was in the {where} of the custom function {self.name}."
            ).with_traceback(error.__traceback__) from None

    def result(self, args: Sequence[Tree], settings: Settings) -> Tree:
        """What the function returns where nothing is differentiated."""
        if self.evaluate:
            return self.run("evaluate", args, settings)
        return self.run("forward", args, settings, (False,) * len(args))[0]


def not_differentiable(name: str, role: str) -> ArgumentError:
    """The error for differentiating a value that the rule gives no derivative for."""
    if role == CLOSED_OVER:
        return ArgumentError(
            f"The custom function {name} closes over a differentiated or traced value, which its"
            " rule cannot account for. Pass that value as a positional argument."
        )
    return ArgumentError(
        f"The custom function {name} received a differentiated value as {role}, where it expected"
        " a constant. Make it a differentiable argument, or wrap it in fnad.stop_gradient."
    )


class FunctionRegistry(Mapping[str, Any]):
    """The custom functions that have a name. Iterating over it sees it as it was at the start."""

    def __init__(self) -> None:
        self._functions: dict[str, Any] = {}
        # The names that were taken before the innermost scope began, and so may be shadowed.
        self._outer: dict[str, Any] = {}
        self._lock = threading.Lock()

    def __getitem__(self, name: str) -> Any:
        return self._functions[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._functions)

    def __len__(self) -> int:
        return len(self._functions)

    def __repr__(self) -> str:
        return repr(self._functions)

    def _register(self, name: str, function: Any) -> None:
        with self._lock:
            holder = self._functions.get(name, function)
            if origin(holder) != origin(function) and holder is not self._outer.get(name):
                raise ArgumentError(
                    f"The name {name!r} belongs to the custom function {origin(holder)}, so"
                    f" {origin(function)} cannot take it. Choose another, or free it with"
                    f" fnad.registry.unregister({name!r})."
                )
            self._functions = {**self._functions, name: function}

    def _unregister(self, name: str) -> Any:
        with self._lock:
            if (function := self._functions.get(name)) is None:
                raise ArgumentError(
                    f"No custom function is registered as {name!r}. The names are {list(self)}."
                )
            self._functions = {key: x for key, x in self._functions.items() if key != name}
            return function

    @contextlib.contextmanager
    def _scope(self) -> Iterator[None]:
        with self._lock:
            before = self._functions, self._outer
            self._outer = self._functions
        try:
            yield
        finally:
            with self._lock:
                self._functions, self._outer = before


def origin(function: Any) -> str:
    """Identifies a definition even when it is run again, as a notebook's cell may be."""
    return f"{function.__module__}.{function.__qualname__}"


FUNCTIONS = FunctionRegistry()
