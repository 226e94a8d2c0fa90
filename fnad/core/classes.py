"""A cache for what is found out about a class."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

Answer = TypeVar("Answer")


def once_for_each_class(function: Callable[[Any], Answer]) -> Callable[[Any], Answer]:
    """It is bounded, as a program may make classes without end."""
    return functools.lru_cache(maxsize=1024)(function)
