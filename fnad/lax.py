"""Loops and branches that stay compact under `jit`, and work on values that `vmap` batches."""

from fnad.transforms.autodiff.derivatives import stop_gradient
from fnad.transforms.control.branches import cond, switch
from fnad.transforms.control.loops import fori_loop, map, scan, while_loop

__all__ = ["cond", "fori_loop", "map", "scan", "stop_gradient", "switch", "while_loop"]
