"""Tells whether a trace is out of date, because something that its function read has changed."""

from fnad.transforms.jit.staleness.watching import ignoring_own_writes, watch

__all__ = ["ignoring_own_writes", "watch"]
