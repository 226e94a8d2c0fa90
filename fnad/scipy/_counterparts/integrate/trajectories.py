"""The solution of a differential equation at given times, in a form that can be differentiated."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

import fnad.numpy as fnp
from fnad import lax
from fnad.numpy.handles.convert import ArrayLike
from fnad.scipy._counterparts.integrate.probes import are_crossed, direction_for, frozen, switches
from fnad.scipy._counterparts.integrate.steps import (
    DormandPrince,
    RadauIIA,
    Stepper,
    root_mean_square,
)
from fnad.transforms.autodiff.derivatives import jvp, stop_gradient
from fnad.transforms.custom.traced_function import TracedFunction

# A tighter tolerance would have the probe chase its own rounding errors.
_TIGHTEST = 1e-12


class Problem(NamedTuple):
    """An initial value problem, and how finely the user wants it solved."""

    f: TracedFunction
    t0: ArrayLike
    y0: ArrayLike
    rtol: ArrayLike
    atol: ArrayLike
    max_step: ArrayLike
    is_stiff: ArrayLike


class _Progress(NamedTuple):
    t: ArrayLike
    y: ArrayLike
    probe: ArrayLike
    # The length of the next step to try. It is NaN once the integration has failed.
    h: ArrayLike


def states_at(problem: Problem, times: ArrayLike) -> ArrayLike:
    """A row for each of `times`, which lead away from the start. A step ends at each of them."""
    explicit, implicit = (
        functools.partial(_integrated, s, problem, times) for s in (DormandPrince(), RadauIIA())
    )
    if isinstance(problem.is_stiff, bool):
        return implicit() if problem.is_stiff else explicit()
    return lax.cond(problem.is_stiff, implicit, explicit)


def _integrated(stepper: Stepper, problem: Problem, times: ArrayLike) -> ArrayLike:
    def reach(progress: _Progress, end: ArrayLike) -> tuple[_Progress, ArrayLike]:
        # Even an interval of no length takes a step, for the derivative in its ends.
        step = lambda state: _advance(stepper, problem, state[0], end)
        progress = lax.while_loop(lambda state: state[1], step, (progress, np.True_))[0]
        return progress, progress.y * fnp.where(fnp.isnan(progress.h), np.nan, 1)

    span = stop_gradient(fnp.max(fnp.abs(times - problem.t0), initial=0.0))
    probe = direction_for(stop_gradient(problem.y0), 0)
    start = _Progress(problem.t0, problem.y0, probe, 1e-4 * span + np.finfo(float).tiny)
    return lax.scan(reach, start, times)[1]


def _advance(stepper: Stepper, problem: Problem, now: _Progress, end: ArrayLike) -> Any:
    """Take one step toward `end`, and say whether more are needed."""
    f, (t, y, probe, h), target = frozen(problem.f), stop_gradient(now), stop_gradient(end)
    rtol, atol, max_step = stop_gradient((problem.rtol, problem.atol, problem.max_step))
    rtol, z, left = fnp.maximum(rtol, _TIGHTEST), fnp.stack([y, probe]), fnp.abs(target - t)

    def scale_of(z: ArrayLike) -> ArrayLike:
        return atol + rtol * fnp.abs(z) + np.finfo(float).tiny

    signs, shortest = (
        switches(f, t, y),
        16 * np.finfo(float).eps * fnp.abs(t) + np.finfo(float).tiny,
    )

    def attempt(state: Any) -> Any:
        h = fnp.minimum(state[0], max_step)
        reached = fnp.where(h >= left, target, t + fnp.sign(target - t) * h)
        new, error, hint = stepper.attempt(f, t, z, reached - t, scale_of(z))
        scale = scale_of(fnp.maximum(fnp.abs(z), fnp.abs(new)))
        excess = root_mean_square(error / scale)
        if (
            signs.size
        ):  # A step across a jump must be so short that it does not matter where that is.
            jump = (reached - t) * (f(reached, new[0]) - f(t, y)) / scale[0]
            crosses = are_crossed(signs, switches(f, reached, new[0])).any()
            excess = fnp.maximum(excess, fnp.where(crosses, root_mean_square(jump), 0))
            excess = fnp.where(crosses & (h <= 16 * shortest), fnp.minimum(excess, 1), excess)
        factor = fnp.clip(
            0.9 * fnp.nan_to_num(excess, nan=np.inf) ** (-1 / stepper.error_order), 0.2, 10
        )
        is_accepted, taken = excess <= 1, fnp.minimum(h, left)
        # A step that was cut short to hit `end` says nothing against a longer one.
        proposed = fnp.where(
            is_accepted & (h >= left), fnp.maximum(h, taken * factor), taken * factor
        )
        proposed = fnp.where(is_accepted, fnp.maximum(proposed, 2 * shortest), proposed)
        proposed = fnp.where(is_accepted | (proposed > shortest), proposed, np.nan)
        return proposed, is_accepted, reached, new[1], hint

    hint = () if isinstance(stepper, DormandPrince) else fnp.zeros((3, *y.shape), y.dtype)
    goes_on = lambda state: ~state[1] & ~fnp.isnan(state[0])
    h, _, reached, probe, hint = lax.while_loop(goes_on, attempt, (h, np.False_, t, probe, hint))
    is_last = reached == target
    reached = fnp.where(is_last, end, reached)
    y = stepper.step(problem.f, now.t, now.y, reached - now.t, hint)
    if signs.size:
        y = y + _across_switch(problem.f, (now.t, now.y), (reached, y))
    return _Progress(reached, y, probe, h), ~is_last & ~fnp.isnan(h)


def _across_switch(f: TracedFunction, start: Any, end: Any) -> ArrayLike:
    """A zero, whose derivative is what the state gains because a switch in this step moves.

    If the switch comes `delay` later, the slope from before it holds for that much longer.
    """
    fixed, (t, y), (t_end, y_end) = frozen(f), stop_gradient(start), stop_gradient(end)
    before, after = switches(fixed, t, y), switches(fixed, t_end, y_end)
    crossed = are_crossed(before, after)

    def correction() -> ArrayLike:
        which = fnp.argmax(crossed)
        share = before[which] / (before[which] - after[which])

        def along(share: ArrayLike) -> tuple[ArrayLike, ArrayLike]:
            return (t + share * (t_end - t), y + share * (y_end - y))

        near = along(share - 1e-3), along(share + 1e-3)
        straddles = switches(fixed, *near[0])[which] * switches(fixed, *near[1])[which] < 0
        earlier, later = (
            fixed(*along(fnp.where(straddles, share + 1e-3 * side, (1 + side) / 2)))
            for side in (-1, 1)
        )
        speed = jvp(lambda t, y: switches(fixed, t, y)[which], (t, y), (np.float64(1), earlier))[1]
        level = switches(f, *start)[which]
        delay = (stop_gradient(level) - level) / speed
        # Higher derivatives have further terms. The power makes them NaN, rather than wrong.
        return (earlier - later) * (delay + fnp.abs(delay) ** 1.5)

    return lax.cond(crossed.any(), correction, lambda: fnp.zeros_like(y))
