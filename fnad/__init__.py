"""Composable function transforms for ordinary NumPy code."""

import importlib as _importlib
from types import ModuleType as _ModuleType

from fnad.graph.graph import Graph, load, trace
from fnad.graph.incremental import incremental
from fnad.loss_scale import LossScale
from fnad.numpy._at import at
from fnad.transforms.autocast import autocast
from fnad.transforms.checking import check_grads
from fnad.transforms.compilation import jit
from fnad.transforms.control.checkpointing import checkpoint
from fnad.transforms.custom.decorators import custom_function, custom_jvp, custom_vjp
from fnad.transforms.debugging import debug_nans
from fnad.transforms.differentiation import (
    grad,
    jvp,
    linearize,
    stop_gradient,
    value_and_grad,
    vjp,
)
from fnad.transforms.jacobians import hessian, jacfwd, jacrev
from fnad.transforms.pausing import enable_grad, no_grad
from fnad.transforms.printing import debug_print
from fnad.transforms.staged import eval_shape
from fnad.transforms.tape import Tape
from fnad.transforms.vectorization import vmap

__version__ = "0.1.0"

# Imported on first use, to keep `import fnad` quick.
_SUBMODULES = [
    "errors",
    "lax",
    "nn",
    "numpy",
    "optim",
    "random",
    "registry",
    "scipy",
    "tree",
]

__all__ = [
    "Graph",
    "LossScale",
    "Tape",
    "at",
    "autocast",
    "check_grads",
    "checkpoint",
    "custom_function",
    "custom_jvp",
    "custom_vjp",
    "debug_nans",
    "debug_print",
    "enable_grad",
    "eval_shape",
    "grad",
    "hessian",
    "incremental",
    "jacfwd",
    "jacrev",
    "jit",
    "jvp",
    "linearize",
    "load",
    "no_grad",
    "stop_gradient",
    "trace",
    "value_and_grad",
    "vjp",
    "vmap",
]
__all__ += _SUBMODULES


def __getattr__(name: str) -> _ModuleType:
    if name not in _SUBMODULES:
        raise AttributeError(f"module 'fnad' has no attribute {name!r}")
    return _importlib.import_module(f"fnad.{name}")


def __dir__() -> list[str]:
    return __all__
