"""Optimisers as pairs of pure functions, and schedules for their learning rates.

A step is:

    state = optimizer.init(params)
    updates, state = optimizer.update(grads, state, params)
    params = apply_updates(params, updates)
"""

from fnad.optim._optimizers import (
    GradientTransformation,
    adam,
    adamw,
    all_finite,
    apply_updates,
    chain,
    clip_by_global_norm,
    global_norm,
    sgd,
    skip_nonfinite,
)
from fnad.optim._schedules import (
    constant_schedule,
    cosine_decay_schedule,
    exponential_decay,
    join_schedules,
    linear_schedule,
    warmup_cosine_decay_schedule,
)

__all__ = [
    "GradientTransformation",
    "adam",
    "adamw",
    "all_finite",
    "apply_updates",
    "chain",
    "clip_by_global_norm",
    "constant_schedule",
    "cosine_decay_schedule",
    "exponential_decay",
    "global_norm",
    "join_schedules",
    "linear_schedule",
    "sgd",
    "skip_nonfinite",
    "warmup_cosine_decay_schedule",
]
