"""Loops and branches that stay compact under `jit`, derivatives for solvers, and JAX's slices."""

from fnad.lax._associative import associative_scan
from fnad.lax._selecting import select, top_k
from fnad.lax._slices import (
    dynamic_index_in_dim,
    dynamic_slice,
    dynamic_slice_in_dim,
    dynamic_update_index_in_dim,
    dynamic_update_slice,
    dynamic_update_slice_in_dim,
)
from fnad.transforms.autodiff.derivatives import stop_gradient
from fnad.transforms.control.branches import cond, switch
from fnad.transforms.control.loops import fori_loop, map, scan, while_loop
from fnad.transforms.custom.solvers import custom_linear_solve, custom_root

__all__ = [
    "associative_scan",
    "cond",
    "custom_linear_solve",
    "custom_root",
    "dynamic_index_in_dim",
    "dynamic_slice",
    "dynamic_slice_in_dim",
    "dynamic_update_index_in_dim",
    "dynamic_update_slice",
    "dynamic_update_slice_in_dim",
    "fori_loop",
    "map",
    "scan",
    "select",
    "stop_gradient",
    "switch",
    "top_k",
    "while_loop",
]
