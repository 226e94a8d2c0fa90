"""`print`, warnings and logging. In a traced arm or a compiled loop they happen at run time."""

from __future__ import annotations

import functools
import logging
import sys
import warnings
from typing import Any

from fnad.core.source import is_library_frame
from fnad.transforms.frontend.flow.effects import Deferred, caller_like
from fnad.transforms.frontend.runtime.calls import binds, binds_methods_of
from fnad.transforms.frontend.runtime.native_calls import Call, Keywords, call_of
from fnad.transforms.frontend.runtime.operands import is_hidden, see_all
from fnad.transforms.frontend.state.session import MARK, current_session
from fnad.transforms.frontend.state.structures import ATOMS

_LEVELS = ("debug", "info", "warning", "error", "critical", "log")


def _bind_report(function: Any, args: tuple[Any, ...], kwargs: Keywords) -> Call:
    session = current_session()
    args, kwargs = see_all((args, kwargs))
    if not session.provisional_depth:
        # What is shown while tracing changes no result, so its marks need no values.
        shown = tuple(repr(x) if type(x) is not str and is_hidden(x) else x for x in args)
        for mark in (mark for x in shown if type(x) is str for mark in MARK.findall(x)):
            session.unused_texts.pop(mark, None)
        return call_of(function, shown, kwargs)
    if session.is_in_optional_loop and not (session.bets and session.bets.has_effects):
        session.refuse_effect(f"A call of {function.__name__}")
    frame = sys._getframe()
    while is_library_frame(frame) and frame.f_back:
        frame = frame.f_back
    deferred, call = Deferred(session), caller_like(frame, frame.f_lineno)
    # An object is shown as it is now, and may change before the program runs.
    shown = tuple(x if _is_data(x) else str(x) for x in args) if function is print else args
    given = deferred.later((shown, kwargs))

    def report(operands: Any) -> None:
        real_args, real_kwargs = given(operands)
        call(functools.partial(function, *real_args, **real_kwargs))

    return _nothing, deferred.perform(function.__name__, report)


def _is_data(value: Any) -> bool:
    return type(value) in ATOMS or isinstance(value, tuple | list | dict) or hasattr(value, "dtype")


def _nothing(_: object) -> None:
    return None


for _function in (print, warnings.warn, *[getattr(logging, level) for level in _LEVELS]):
    binds(_function)(
        lambda *args, _function=_function, **kwargs: _bind_report(_function, args, kwargs)
    )


@binds_methods_of(logging.Logger)
def _bind_logger(method: Any, /, *args: Any, **kwargs: Any) -> Call:
    is_report = method.__name__ in _LEVELS
    return _bind_report(method, args, kwargs) if is_report else call_of(method, args, kwargs)
