"""`except`, `with` and `match`. No handler of the user's may swallow a refusal of fnad's."""

from __future__ import annotations

import contextlib
import operator
import sys
from typing import Any

from fnad.transforms.frontend.flow.values import Choice
from fnad.transforms.frontend.runtime.calls import (
    binds,
    class_attribute,
    invoke,
    is_users,
)
from fnad.transforms.frontend.runtime.native_calls import Call, bind_pure
from fnad.transforms.frontend.runtime.operands import (
    see,
)
from fnad.transforms.frontend.state.session import REFUSALS


def catches(classes: Any) -> Any:
    """What an `except` clause catches. That is a refusal only if it names one of fnad's errors."""
    if not isinstance(sys.exception(), REFUSALS):
        return classes
    named = classes if isinstance(classes, tuple) else (classes,)
    return tuple(each for each in named if str(getattr(each, "__module__", "")).startswith("fnad."))


@binds(contextlib.suppress)
def _bind_suppress(*classes: Any) -> Call:
    return _suppress, classes


class _suppress:
    def __init__(self, classes: tuple[Any, ...]) -> None:
        self._classes = classes

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> bool:
        return isinstance(error, catches(self._classes))


class _Managed:
    """A context manager of the user's, with its two methods followed."""

    def __init__(self, manager: Any) -> None:
        self._manager = manager

    def __enter__(self) -> Any:
        return invoke(class_attribute(type(self._manager), "__enter__"), self._manager)

    def __exit__(self, *exception: Any) -> Any:
        swallows = invoke(
            class_attribute(type(self._manager), "__exit__"), self._manager, *exception
        )
        return swallows and not isinstance(exception[1], REFUSALS)


def managed(manager: Any) -> Any:
    manager = see(manager) if type(manager) is Choice else manager
    return _Managed(manager) if is_users(class_attribute(type(manager), "__enter__")) else manager


def matched(subject: Any) -> Any:
    """The subject of a `match`, whose patterns may read any part of it."""
    return operator.call(*bind_pure(lambda seen: seen, (see(subject),), {}))
