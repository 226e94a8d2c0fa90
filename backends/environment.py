"""Counts that the user sets through environment variables."""

from __future__ import annotations

import os

from fnad.core.errors import InvalidValueError


def requested_count(variable: str, most: int, if_unset: str) -> int | None:
    """The count in `variable`, or None. `if_unset` says what is used without one."""
    if not (requested := os.environ.get(variable, "").strip()):
        return None
    if not (requested.isdecimal() and 1 <= int(requested) <= most):
        raise InvalidValueError(
            f"{variable}={requested!r} is not a whole number from 1 to {most}. "
            f"Correct it, or unset it to use {if_unset}."
        )
    return int(requested)
