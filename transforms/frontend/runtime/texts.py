"""Formatting. A hidden value leaves a mark in the string, which is filled in at run time."""

from __future__ import annotations

import operator
import re
from typing import Any

from fnad.numpy.handles.convert import concrete
from fnad.transforms.frontend.flow.values import Choice
from fnad.transforms.frontend.runtime.native_calls import bind_pure
from fnad.transforms.frontend.runtime.operands import (
    INERT,
    holds_traced,
    is_hidden,
    is_traced,
    see,
    see_all,
)
from fnad.transforms.frontend.state.session import current_session

_CONVERSION = re.compile(r"%(?:\((\w+)\))?([-#0 +]*\d*(?:\.\d+)?[a-zA-Z%])")


def printable(value: Any) -> Any:
    """What to format in the place of `value`."""
    if type(value) in INERT or type(value) is Choice:
        return see(value)
    return operator.call(*bind_pure(lambda seen: seen, (value,), {}))


def interpolated(template: str, values: Any) -> Any:
    """`template % values`. Python's own would ask a traced number for a float."""
    values = see_all(values)
    if not holds_traced([values]):
        return template % values
    remaining = iter(values if type(values) is tuple else [values])

    def fill(match: re.Match[str]) -> str:
        key, spec = match.groups()
        if spec == "%":
            return "%"
        value = values[key] if key else next(remaining)
        if is_hidden(value):
            return current_session().text_for(value, f"%{spec}")
        needs_number = is_traced(value) and spec[-1] not in "sr"
        return f"%{spec}" % (concrete(value, "") if needs_number else value,)

    return _CONVERSION.sub(fill, template)
