"""Takes fnad's own frames out of tracebacks, unless FNAD_FULL_TRACEBACK is set."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from types import TracebackType
from typing import ParamSpec, TypeVar

from fnad.core.errors import FnadError
from fnad.core.source import is_library_frame
from fnad.core.tracing import context

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def trim_traceback(error: BaseException) -> None:
    """Leave the user's frames. Follow this with a bare `raise`, which adds none of ours."""
    if os.environ.get("FNAD_FULL_TRACEBACK", "0") not in ("", "0"):
        return
    link: BaseException | None = error
    seen = set()
    while link is not None and id(link) not in seen:
        seen.add(id(link))
        link.__traceback__ = _trimmed(link.__traceback__, keep_last=not isinstance(link, FnadError))
        link = link.__cause__ or link.__context__


def _trimmed(entry: TracebackType | None, *, keep_last: bool) -> TracebackType | None:
    """With `keep_last`, the frame that raised stays, as the message may not explain itself."""
    kept = []
    while entry is not None:
        if not is_library_frame(entry.tb_frame) or (keep_last and entry.tb_next is None):
            kept.append(entry)
        entry = entry.tb_next
    for each in reversed(kept):
        entry = TracebackType(entry, each.tb_frame, each.tb_lasti, each.tb_lineno)
    return entry


def entry_point(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """For a function that users call: trim its tracebacks, and leave no trace running."""

    @functools.wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        outside = context.trace, context.source
        try:
            return function(*args, **kwargs)
        except Exception as error:
            trim_traceback(error)
            raise
        except KeyboardInterrupt:  # It can come just as a trace is about to restore these.
            context.trace, context.source = outside
            raise

    return call
