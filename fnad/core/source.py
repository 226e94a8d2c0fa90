"""Finds the line of the user's code that led to an operation."""

from __future__ import annotations

import functools
import linecache
import os
import sys
import traceback
import warnings
from types import FrameType
from typing import NamedTuple, TypeVar

_LIBRARY_PACKAGES = frozenset(
    {"fnad", "numpy", "scipy", "pandas", "xarray", "optree", "contextlib", "functools"}
)
_Error = TypeVar("_Error", bound=Exception)


class Source(NamedTuple):
    """A line of source code."""

    file: str
    line: int

    @property
    def place(self) -> str:
        """As in "model.py:12", or for a notebook's cell, whose file name is a hash, "In[3]:12"."""
        shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
        cell = shell and shell.compile.format_code_name(self.file)
        return f"{cell[1] if cell else os.path.basename(self.file)}:{self.line}"

    @property
    def text(self) -> str:
        """The code on the line, or nothing if the file is not at hand."""
        return linecache.getline(self.file, self.line).strip()

    def __str__(self) -> str:
        return f"{self.place}   {self.text}".rstrip()


class SourceInCall(Source):
    """A line, which also knows the calls that led to it. It compares as the line alone."""

    # The lines that the user's frames are at, from the outermost to this one.
    stack: tuple[Source, ...]


@functools.lru_cache(maxsize=1024)
def _is_library(module: str | None) -> bool:
    return str(module).partition(".")[0] in _LIBRARY_PACKAGES


def is_library_frame(frame: FrameType) -> bool:
    return _is_library(frame.f_globals.get("__name__"))


def user_frame() -> FrameType:
    """The innermost frame on the stack that is not ours, nor of the libraries above."""
    frame = sys._getframe(1)
    while _is_library(frame.f_globals.get("__name__")) and (caller := frame.f_back):
        frame = caller
    return frame


def user_source() -> Source:
    """The line that the user's innermost frame is at."""
    frame = user_frame()
    return Source(frame.f_code.co_filename, frame.f_lineno)


def user_stack() -> list[Source]:
    """The line of each of the user's frames, outermost first."""
    frames = reversed(list(traceback.walk_stack(sys._getframe(1))))
    return [Source(f.f_code.co_filename, line) for f, line in frames if not is_library_frame(f)]


def source_in_call(skipped: int) -> SourceInCall:
    """`user_source`, with the lines that called it, less the outermost `skipped`."""
    source = SourceInCall(*user_source())
    source.stack = tuple(user_stack()[skipped:])
    return source


def warn_at_user_line(message: str) -> None:
    warnings.warn_explicit(message, UserWarning, *user_source())


def showing_line(error: _Error, source: Source | None) -> _Error:
    """`error`, raised long after tracing, with the line that led to the failed operation."""
    if source is None or vars(error).setdefault("_source", source) is not source:
        return error  # The operation is a loop or a branch, and an inner one has had its say.
    is_message = len(error.args) == 1 and type(error.args[0]) is str
    if any(str(source) in str(text) for text in (*error.args, *getattr(error, "__notes__", ()))):
        return error
    if is_message and _is_library(type(error).__module__):
        error.args = (f"{error.args[0]}\n  {source}",)
    else:  # Its arguments may mean something to the user's handler.
        error.add_note(f"  {source}")
    return error


def at_user_line(problem: str, cure: str) -> str:
    """An error message: the cause, the user's line, and the cure."""
    return f"{problem}\n  {user_source()}\n{cure}"
