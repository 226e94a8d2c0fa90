"""The public names. `__init__.py` reads this list, and imports each when it is first used.

Editors take a name for public only if it is imported `as` itself.
"""

from . import ad_checkpoint as ad_checkpoint
from . import checkpoint_policies as checkpoint_policies
from . import distributed as distributed
from . import errors as errors
from . import lax as lax
from . import nn as nn
from . import numpy as numpy
from . import ops as ops
from . import optim as optim
from . import random as random
from . import registry as registry
from . import scipy as scipy
from . import tree as tree
from . import tree_util as tree_util
from ._devices import backend_info as backend_info
from ._devices import default_device as default_device
from ._devices import device_get as device_get
from ._devices import device_put as device_put
from ._devices import devices as devices
from ._devices import memory_stats as memory_stats
from ._devices import release_memory as release_memory
from ._devices import set_memory_limit as set_memory_limit
from ._devices import synchronize as synchronize
from .graph.graph import Graph as Graph
from .graph.graph import load as load
from .graph.graph import trace as trace
from .graph.incremental import incremental as incremental
from .graph.tape import Tape as Tape
from .numpy.handles.at import at as at
from .optim._loss_scale import LossScale as LossScale
from .transforms.autocast import autocast as autocast
from .transforms.autodiff.derivatives import grad as grad
from .transforms.autodiff.derivatives import jvp as jvp
from .transforms.autodiff.derivatives import stop_gradient as stop_gradient
from .transforms.autodiff.derivatives import value_and_grad as value_and_grad
from .transforms.autodiff.derivatives import vjp as vjp
from .transforms.autodiff.jacobians import hessian as hessian
from .transforms.autodiff.jacobians import jacfwd as jacfwd
from .transforms.autodiff.jacobians import jacrev as jacrev
from .transforms.autodiff.linearize import linearize as linearize
from .transforms.autodiff.no_grad import enable_grad as enable_grad
from .transforms.autodiff.no_grad import no_grad as no_grad
from .transforms.batching.vmap import vmap as vmap
from .transforms.control.checkpointing import checkpoint as checkpoint
from .transforms.custom.decorators import custom_function as custom_function
from .transforms.custom.decorators import custom_jvp as custom_jvp
from .transforms.custom.decorators import custom_vjp as custom_vjp
from .transforms.custom.pure_callback import pure_callback as pure_callback
from .transforms.debug.check_grads import check_grads as check_grads
from .transforms.debug.nans import debug_nans as debug_nans
from .transforms.debug.printing import debug_print as debug_print
from .transforms.jit.jitted import jit as jit
from .transforms.jit.user_functions import ShapeDtypeStruct as ShapeDtypeStruct
from .transforms.jit.user_functions import eval_shape as eval_shape
from .transforms.sparsity.jacobians import sparse_hessian as sparse_hessian
from .transforms.sparsity.jacobians import sparse_jacobian as sparse_jacobian

__version__: str
