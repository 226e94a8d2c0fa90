"""Names the function of a labelling library that cannot take traced data."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from fnad.core.errors import TracedValueError, UnsupportedError, for_want_of, wanted_by
from fnad.core.source import at_user_line
from fnad.numpy.handles.foreign import package_of

_CURE = (
    "Take the values with .to_numpy(), and go on with NumPy. If no derivative is wanted there, call"
    " it on plain data."
)


@contextlib.contextmanager
def refusing_by_name(function: Any) -> Iterator[None]:
    """A block that calls `function`, which may word our refusal as an error of its own."""
    try:
        yield
    except Exception as error:
        cause: BaseException | None = error
        while cause and not isinstance(cause, TracedValueError | UnsupportedError):
            cause = cause.__cause__ or cause.__context__
        if cause is None or _CURE in str(cause):
            raise
        package = package_of(getattr(function, "__module__", None))
        name = getattr(function, "__qualname__", function).replace("NDFrame.", "")
        reason = str(cause).partition("\n")[0]
        problem = f"`{name}` of {package} is not carried out on traced values. {reason}"
        kind = TracedValueError if isinstance(cause, TracedValueError) else UnsupportedError
        raise for_want_of(kind(at_user_line(problem, _CURE)), wanted_by(cause)) from cause
