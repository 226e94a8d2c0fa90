"""Loops and branches that stay compact under `jit`, and work on values that `vmap` batches."""

from fnad.transforms.control.branches import cond, switch
from fnad.transforms.control.loops import fori_loop, map, scan, while_loop
from fnad.transforms.differentiation import stop_gradient

__all__ = ["cond", "fori_loop", "map", "scan", "stop_gradient", "switch", "while_loop"]
