"""`solve_ivp` by RK23 or RK45 as compiled code, with the very steps that SciPy would take.

A call of SciPy's own loop would take a hundred times as long as the rest of a jitted gradient.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

import fnad.numpy as fnp
from fnad import lax
from fnad.numpy.handles.convert import ArrayLike
from fnad.scipy._counterparts.integrate.steps import combined, root_mean_square, stages
from fnad.scipy._counterparts.integrate.trajectories import Problem
from fnad.scipy._counterparts.registry import checked


class _Integration(NamedTuple):
    t: ArrayLike
    y: ArrayLike
    h: ArrayLike
    was_rejected: ArrayLike
    attempts: ArrayLike
    # The last accepted step: where it began, and the coefficients of its polynomial.
    t_before: ArrayLike
    y_before: ArrayLike
    coefficients: ArrayLike


def _first_step(method: Any, problem: Problem, end: ArrayLike, rtol: ArrayLike) -> ArrayLike:
    """By Hairer, Nørsett and Wanner, Solving Ordinary Differential Equations I, section II.4."""
    f, t, y = problem[:3]
    scale, slope, span = problem.atol + fnp.abs(y) * rtol, f(t, y), fnp.abs(end - t)
    size, speed = root_mean_square(y / scale), root_mean_square(slope / scale)
    trial = fnp.minimum(fnp.where((size < 1e-5) | (speed < 1e-5), 1e-6, 0.01 * size / speed), span)
    signed = trial * fnp.sign(end - t)
    bend = root_mean_square((f(t + signed, y + signed * slope) - slope) / scale) / trial
    fastest = fnp.maximum(speed, bend)
    fitting = (0.01 / fastest) ** (1 / (method.error_estimator_order + 1))
    fitting = fnp.where(fastest <= 1e-15, fnp.maximum(1e-6, trial * 1e-3), fitting)
    return fnp.fmin(fnp.minimum(100 * trial, span), fitting)


def _checked(times: ArrayLike, start: ArrayLike, end: ArrayLike) -> ArrayLike:
    inside = (times >= fnp.minimum(start, end)) & (times <= fnp.maximum(start, end))
    in_order = (fnp.diff(times) * fnp.sign(end - start) > 0) | (end == start)
    for holds, fault in ((inside, "within `t_span`"), (in_order, "properly sorted")):
        times = checked(times, fnp.all(holds), f"Values in `t_eval` are not {fault}.")
    return times


def solved(method: Any, problem: Problem, end: ArrayLike, times: ArrayLike, first_step: Any) -> Any:
    """The fields of SciPy's result. After a failure the states are NaN."""
    rtol, way = fnp.maximum(problem.rtol, 100 * np.finfo(float).eps), fnp.sign(end - problem.t0)

    def shortest(run: _Integration) -> ArrayLike:
        return 10 * fnp.abs(fnp.nextafter(run.t, way * np.inf) - run.t)

    def has_failed(run: _Integration) -> ArrayLike:
        return run.was_rejected & ~(run.h >= shortest(run))

    def attempt(run: _Integration) -> _Integration:
        h = fnp.where(run.h > problem.max_step, problem.max_step, fnp.maximum(run.h, shortest(run)))
        t = fnp.where(way * (run.t + way * h - end) > 0, end, run.t + way * h)
        slopes = stages(method, problem.f, run.t, run.y, h := t - run.t)
        y = run.y + h * combined(method.B, slopes[:-1])
        scale = problem.atol + fnp.maximum(fnp.abs(run.y), fnp.abs(y)) * rtol
        excess = root_mean_square(combined(method.E, slopes) * h / scale)
        factor = 0.9 * excess ** (-1 / (method.error_estimator_order + 1))
        factor = fnp.minimum(fnp.fmax(factor, 0.2), fnp.where(run.was_rejected, 1, 10))
        taken = t, y, run.t, run.y, h * combined(method.P.T, slopes)
        kept = run.t, run.y, run.t_before, run.y_before, run.coefficients
        t, y, *step = (fnp.where(excess < 1, new, old) for new, old in zip(taken, kept))
        return _Integration(t, y, fnp.abs(h) * factor, ~(excess < 1), run.attempts + 1, *step)

    def until(time: ArrayLike, run: _Integration) -> _Integration:
        is_short = lambda run: (way * (time - run.t) > 0) & ~has_failed(run)
        return lax.while_loop(is_short, attempt, run)  # type: ignore[no-any-return]

    def reach(run: _Integration, time: ArrayLike) -> tuple[_Integration, ArrayLike]:
        run = until(time, run)
        share = fnp.where(run.t == run.t_before, 0, (time - run.t_before) / (run.t - run.t_before))
        state = run.y_before + combined(
            fnp.cumprod(fnp.full(len(run.coefficients), share)), run.coefficients
        )
        return run, fnp.where(way * (time - run.t) > 0, np.nan, state)

    _, t, y = problem[:3]
    h = _first_step(method, problem, end, rtol) if first_step is None else fnp.float64(first_step)
    start = _Integration(
        t, y, h, np.False_, 0, t, y, fnp.zeros((method.P.shape[1], len(y)), y.dtype)
    )
    run, states = lax.scan(reach, start, fnp.append(_checked(times, t, end), end))
    nfev = method.n_stages * run.attempts + (2 if first_step is None else 1)
    status = fnp.where(has_failed(run), -1, 0)[()]
    return {
        "y": states[:-1].T,
        "status": status,
        "success": status == 0,
        "nfev": nfev,
        "njev": 0,
        "nlu": 0,
    }
