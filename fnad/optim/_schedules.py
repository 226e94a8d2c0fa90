"""Learning rates as functions of the number of steps taken."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from fnad.core.errors import ArgumentError, InvalidValueError
from fnad.numpy.handles.convert import ArrayLike

Schedule = Callable[[ArrayLike], ArrayLike]


def _progress(step: ArrayLike, steps: int) -> ArrayLike:
    return np.minimum(np.maximum(step / steps, 0.0), 1.0)


def _require_positive(steps: int, name: str) -> None:
    if steps <= 0:
        raise InvalidValueError(f"{name} must be positive, but is {steps}.")


def constant_schedule(value: float) -> Schedule:
    """`value` at every step."""
    return lambda step: value


def linear_schedule(
    init_value: float, end_value: float, transition_steps: int, transition_begin: int = 0
) -> Schedule:
    """A straight line from `init_value` to `end_value`, and level before and after."""
    _require_positive(transition_steps, "transition_steps")

    def schedule(step: ArrayLike) -> ArrayLike:
        done = _progress(step - transition_begin, transition_steps)
        return (1 - done) * init_value + done * end_value

    return schedule


def exponential_decay(
    init_value: float,
    transition_steps: int,
    decay_rate: float,
    transition_begin: int = 0,
    staircase: bool = False,
) -> Schedule:
    """A factor of `decay_rate` every `transition_steps`: smoothly, or at once with `staircase`."""
    _require_positive(transition_steps, "transition_steps")

    def schedule(step: ArrayLike) -> ArrayLike:
        periods = np.maximum(step - transition_begin, 0) / transition_steps
        return init_value * decay_rate ** (np.floor(periods) if staircase else periods)

    return schedule


def _cosine(start: float, end: float, steps: int) -> Schedule:
    return lambda step: end + (start - end) * (1 + np.cos(math.pi * _progress(step, steps))) / 2


def cosine_decay_schedule(init_value: float, decay_steps: int, alpha: float = 0.0) -> Schedule:
    """Half a cosine, from `init_value` down to `alpha * init_value`, where it stays."""
    _require_positive(decay_steps, "decay_steps")
    return _cosine(init_value, alpha * init_value, decay_steps)


def warmup_cosine_decay_schedule(
    init_value: float,
    peak_value: float,
    warmup_steps: int,
    decay_steps: int,
    end_value: float = 0.0,
) -> Schedule:
    """A line up to `peak_value`, then half a cosine that reaches `end_value` at `decay_steps`."""
    _require_positive(decay_steps - warmup_steps, "decay_steps - warmup_steps")
    decay = _cosine(peak_value, end_value, decay_steps - warmup_steps)
    if warmup_steps == 0:
        return decay
    warmup = linear_schedule(init_value, peak_value, warmup_steps)
    return join_schedules([warmup, decay], [warmup_steps])


def join_schedules(schedules: Sequence[Schedule], boundaries: Sequence[int]) -> Schedule:
    """Each schedule in turn. The next takes over at each boundary, and counts its steps from 0."""
    if len(boundaries) != len(schedules) - 1 or list(boundaries) != sorted(boundaries):
        raise ArgumentError(
            f"{len(schedules)} schedules need {len(schedules) - 1} rising boundaries between them,"
            f" but got {boundaries}."
        )

    def schedule(step: ArrayLike) -> ArrayLike:
        value = schedules[0](step)
        for boundary, later in zip(boundaries, schedules[1:]):
            value = np.where(step < boundary, value, later(step - boundary))
        return value[()] if boundaries else value

    return schedule
