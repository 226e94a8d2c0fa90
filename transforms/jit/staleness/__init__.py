"""Tells whether a trace is out of date, because something that its function read has changed."""

from fnad.transforms.jit.staleness.watching import own_changes_forgiven, watch

__all__ = ["own_changes_forgiven", "watch"]
