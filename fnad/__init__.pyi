"""The public names. `__init__.py` reads this list, and imports each when it is first used."""

from . import distributed, errors, lax, nn, numpy, optim, random, registry, scipy, tree, tree_util
from ._devices import (
    backend_info,
    default_device,
    device_get,
    device_put,
    devices,
    memory_stats,
    synchronize,
)
from .graph.graph import Graph, load, trace
from .graph.incremental import incremental
from .numpy.handles.at import at
from .optim._loss_scale import LossScale
from .transforms.autocast import autocast
from .transforms.autodiff.derivatives import (
    grad,
    jvp,
    stop_gradient,
    value_and_grad,
    vjp,
)
from .transforms.autodiff.jacobians import hessian, jacfwd, jacrev
from .transforms.autodiff.linearize import linearize
from .transforms.autodiff.no_grad import enable_grad, no_grad
from .transforms.autodiff.tape import Tape
from .transforms.batching.vmap import vmap
from .transforms.control.checkpointing import checkpoint
from .transforms.custom.decorators import custom_function, custom_jvp, custom_vjp
from .transforms.debug.check_grads import check_grads
from .transforms.debug.nans import debug_nans
from .transforms.debug.printing import debug_print
from .transforms.jit.jitted import jit
from .transforms.jit.user_functions import eval_shape
from .transforms.sparsity.jacobians import sparse_hessian, sparse_jacobian

__version__: str

__all__ = [
    "Graph",
    "LossScale",
    "Tape",
    "at",
    "autocast",
    "backend_info",
    "check_grads",
    "checkpoint",
    "custom_function",
    "custom_jvp",
    "custom_vjp",
    "debug_nans",
    "debug_print",
    "default_device",
    "device_get",
    "device_put",
    "devices",
    "distributed",
    "enable_grad",
    "errors",
    "eval_shape",
    "grad",
    "hessian",
    "incremental",
    "jacfwd",
    "jacrev",
    "jit",
    "jvp",
    "lax",
    "linearize",
    "load",
    "memory_stats",
    "nn",
    "no_grad",
    "numpy",
    "optim",
    "random",
    "registry",
    "scipy",
    "sparse_hessian",
    "sparse_jacobian",
    "stop_gradient",
    "synchronize",
    "trace",
    "tree",
    "tree_util",
    "value_and_grad",
    "vjp",
    "vmap",
]
