"""Loops and branches that stay compact under `jit`, and derivatives for solvers."""

from fnad.transforms.autodiff.derivatives import stop_gradient
from fnad.transforms.control.branches import cond, switch
from fnad.transforms.control.loops import fori_loop, map, scan, while_loop
from fnad.transforms.custom.solvers import custom_linear_solve, custom_root

__all__ = [
    "cond",
    "custom_linear_solve",
    "custom_root",
    "fori_loop",
    "map",
    "scan",
    "stop_gradient",
    "switch",
    "while_loop",
]
