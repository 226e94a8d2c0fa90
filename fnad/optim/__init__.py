"""Optimisers as pairs of pure functions, and schedules for their learning rates.

A step is:

    state = optimizer.init(params)
    updates, state = optimizer.update(grads, state, params)
    params = apply_updates(params, updates)
"""

from fnad.optim._averaging import ema, incremental_update
from fnad.optim._lbfgs import lbfgs
from fnad.optim._line_search import scale_by_zoom_linesearch, value_and_grad_from_state
from fnad.optim._optimizers import adagrad, adam, adamw, lion, rmsprop, sgd
from fnad.optim._schedules import (
    constant_schedule,
    cosine_decay_schedule,
    exponential_decay,
    join_schedules,
    linear_schedule,
    warmup_cosine_decay_schedule,
)
from fnad.optim._transformations import (
    GradientTransformation,
    all_finite,
    apply_updates,
    chain,
    clip_by_global_norm,
    freeze,
    global_norm,
    selective_transform,
    skip_nonfinite,
)

__all__ = [
    "GradientTransformation",
    "adagrad",
    "adam",
    "adamw",
    "all_finite",
    "apply_updates",
    "chain",
    "clip_by_global_norm",
    "constant_schedule",
    "cosine_decay_schedule",
    "ema",
    "exponential_decay",
    "freeze",
    "global_norm",
    "incremental_update",
    "join_schedules",
    "lbfgs",
    "linear_schedule",
    "lion",
    "rmsprop",
    "scale_by_zoom_linesearch",
    "selective_transform",
    "sgd",
    "skip_nonfinite",
    "value_and_grad_from_state",
    "warmup_cosine_decay_schedule",
]
