"""`except`, `with` and `match`. No handler of the user's may swallow a refusal of fnad's."""

from __future__ import annotations

import contextlib
import operator
import sys
from typing import Any

from fnad.core.tracing import running_traces
from fnad.transforms.frontend.flow.values import Choice
from fnad.transforms.frontend.runtime.calls import (
    binds,
    bound,
    class_attribute,
    invoke,
    is_users,
)
from fnad.transforms.frontend.runtime.native_calls import Call, bind_pure
from fnad.transforms.frontend.runtime.operands import (
    see,
)
from fnad.transforms.frontend.state.session import REFUSALS


def _is_uncatchable(error: BaseException | None) -> bool:
    """A handler would go on with a wrong answer, or act for a batch on one example's error."""
    is_of_one_example = getattr(error, "_batch", 0) in map(id, running_traces())
    return is_of_one_example or isinstance(error, REFUSALS)


def catches(classes: Any) -> Any:
    """What an `except` clause catches. That is a refusal only if it names one of fnad's errors."""
    if not _is_uncatchable(sys.exception()):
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

    def _call(self, name: str, *args: Any) -> Any:
        return invoke(bound(class_attribute(type(self._manager), name), self._manager), *args)

    def __enter__(self) -> Any:
        return self._call("__enter__")

    def __exit__(self, *exception: Any) -> Any:
        return self._call("__exit__", *exception) and not _is_uncatchable(exception[1])


def managed(manager: Any) -> Any:
    manager = see(manager) if type(manager) is Choice else manager
    return _Managed(manager) if is_users(class_attribute(type(manager), "__enter__")) else manager


def matched(subject: Any) -> Any:
    """The subject of a `match`, whose patterns may read any part of it."""
    return operator.call(*bind_pure(lambda seen: seen, (see(subject),), {}))
