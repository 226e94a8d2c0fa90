"""Runs whole programs."""

from __future__ import annotations

from fnad.core.program import Program
from fnad.core.tracing import EVAL, resume
from fnad.core.types import Value


def run(program: Program, *args: Value) -> list[Value]:
    """Run `program` on real arrays. Programs that differ only in constants share compiled code."""
    with resume(EVAL):
        return program(*args)
