"""`solve_ivp` and `odeint`."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from scipy import integrate

import fnad.numpy as fnp
from fnad import lax
from fnad.core.lengths import RUN_TIME
from fnad.core.types import ArrayType
from fnad.numpy.handles.convert import ArrayLike, concrete
from fnad.numpy.handles.known import unsupported
from fnad.scipy._counterparts.integrate import explicit
from fnad.scipy._counterparts.integrate.probes import frozen
from fnad.scipy._counterparts.integrate.trajectories import Problem, states_at
from fnad.scipy._counterparts.registry import replaces
from fnad.scipy._counterparts.solving import (
    COUNT,
    FLAG,
    REAL,
    completed,
    in_double,
    traced,
    type_of,
    underivable,
    with_traced_functions,
)
from fnad.transforms.autodiff.derivatives import jvp, stop_gradient
from fnad.transforms.custom.calls import any_unknown
from fnad.transforms.custom.host import LastResult, on_host
from fnad.transforms.custom.implicit import at_root, with_derivative_of
from fnad.transforms.custom.operands import Blanks
from fnad.transforms.custom.traced_function import TracedFunction
from fnad.transforms.frontend.crossing import result_of
from fnad.transforms.frontend.runtime.calls import invoke

_IVP = "scipy.integrate.solve_ivp"
_EXPLICIT = integrate.RK23, integrate.RK45, integrate.DOP853
_COUNTS = {"status": COUNT, "success": FLAG, "nfev": COUNT, "njev": COUNT, "nlu": COUNT}


def _time(t: Any) -> ArrayLike:
    return fnp.asarray(t, float)[()]


def _right_hand_side(function: Any, name: str, y0: ArrayLike) -> TracedFunction:
    def shaped(slopes: Any) -> ArrayLike:
        slopes = fnp.asarray(slopes).astype(y0.dtype)
        return slopes.reshape(y0.shape) if slopes.ndim else fnp.broadcast_to(slopes, y0.shape)

    return traced(function, name, (), REAL, type_of(y0), convert=shaped)


def _known_if_possible(flag: ArrayLike) -> Any:
    """A Python bool spares tracing and compiling the integrator that is not needed."""
    return flag if any_unknown(Blanks.of(flag)[1]) else bool(concrete(flag, "A flag"))


def _path(problem: Problem, times: ArrayLike, has_failed: ArrayLike) -> ArrayLike:
    return states_at(problem, times) * fnp.where(has_failed, np.nan, 1)


@replaces(integrate.odeint)
def _odeint(
    func: Any,
    y0: Any,
    t: Any,
    args: Any = (),
    tfirst: bool = False,
    full_output: bool = False,
    **options: Any,
) -> Any:
    name, y0, times = (
        "scipy.integrate.odeint",
        fnp.atleast_1d(fnp.asarray(y0, float)),
        fnp.asarray(t, float),
    )

    def in_order(function: Any) -> Any:
        return lambda t, y: result_of(function, *((t, y) if tfirst else (y, t)), *args)

    f = _right_hand_side(in_order(func), name, y0)
    if options.get("Dfun") is not None:
        options["Dfun"] = traced(in_order(options["Dfun"]), name, (), REAL, type_of(y0))

    def run(f: Any, y0: Any, times: Any, options: Any) -> Any:
        y, info = integrate.odeint(f, y0, times, tfirst=True, full_output=True, **options)
        has_failed = info["message"] not in (
            "Integration successful.",
            "Nothing was done; the integration time was 0.",
        )
        return {
            "y": y,
            "has_failed": has_failed,
            "is_stiff": (info["mused"] == 2).any(),
            "info": info,
        }

    like = {"y": ArrayType((len(times), len(y0)), y0.dtype), "has_failed": FLAG, "is_stiff": FLAG}
    found = on_host(name, run, like, f, y0, times, options)
    rtol, atol = (
        1.49012e-8 if options.get(key) is None else in_double(options[key])
        for key in ("rtol", "atol")
    )
    limit, is_stiff = options.get("hmax", 0.0), _known_if_possible(found["is_stiff"])
    problem = Problem(f, times[0], y0, rtol, atol, fnp.where(limit > 0, limit, np.inf), is_stiff)
    y = with_derivative_of(name, found["y"], _path, problem, times, found["has_failed"])
    if full_output and "info" not in found:
        raise unsupported(f"Under jit or vmap, {name} with `full_output`")
    if full_output:
        return y, {key: underivable(name, key, x, problem) for key, x in found["info"].items()}
    return y


class _Solver:
    """One call of `solve_ivp`, from which compiled code fetches one part after another."""

    def __init__(self, method: Any, marks: list[dict[str, Any]] | None) -> None:
        self._method, self._marks, self._last = method, marks, LastResult()

    def __call__(self, f: Any, span: Any, y0: Any, events: Any, options: Any) -> Any:
        def solve() -> Any:
            marked = None if self._marks is None else list(map(functools.partial, events))
            for event, marks in zip(marked or (), self._marks or ()):
                vars(event).update(marks)
            return integrate.solve_ivp(f, span, y0, self._method, events=marked, **options)

        return self._last(solve, (f, span, y0, events, options))


@replaces(integrate.solve_ivp)
def _solve_ivp(
    fun: Any,
    t_span: Any,
    y0: Any,
    method: Any = "RK45",
    t_eval: Any = None,
    events: Any = None,
    vectorized: bool = False,
    args: Any = None,
    **options: Any,
) -> Any:
    (t0, end), y0, args = map(_time, t_span), in_double(y0), () if args is None else tuple(args)
    kind = getattr(integrate, method, None) if isinstance(method, str) else method
    f = _right_hand_side(
        lambda t, y: result_of(fun, t, y[:, None] if vectorized else y, *args), _IVP, y0
    )
    options = with_traced_functions(options, _IVP, args, jac=[REAL, type_of(y0)])
    times = None if t_eval is None else fnp.asarray(t_eval, float)
    rtol, atol = in_double(options.get("rtol", 1e-3)), in_double(options.get("atol", 1e-6))
    problem = Problem(f, t0, y0, rtol, atol, _time(options.get("max_step", np.inf)), False)
    listed = [] if events is None else [events] if callable(events) else list(events)
    marks = [{key: invoke(getattr, e, key, 0) for key in ("terminal", "direction")} for e in listed]
    events = [
        traced(e, _IVP, args, REAL, type_of(y0), convert=lambda g: _time(g).reshape(()))
        for e in listed
    ]
    solver = _Solver(method, marks if listed else None)
    inputs = f, (t0, end), y0, events, options | {"t_eval": times}
    can_stop = any(each["terminal"] for each in marks)

    if not any_unknown(Blanks.of(inputs)[1]):
        found = on_host(_IVP, solver, None, *inputs)
    elif (
        times is not None and kind in _EXPLICIT[:2] and not (listed or options.get("dense_output"))
    ):
        fixed = Problem._make([frozen(f), *stop_gradient(problem[1:6]), False])
        found = explicit.solved(
            kind, fixed, *stop_gradient((end, times, options.get("first_step")))
        )
    else:
        found = _fetched(solver, inputs, None if can_stop or times is None else len(times))
    is_stiff = (
        _known_if_possible(found["njev"] > 0) if kind is integrate.LSODA else kind not in _EXPLICIT
    )
    problem, has_failed = problem._replace(is_stiff=is_stiff), found["status"] < 0

    def states(values: ArrayLike, times: ArrayLike) -> ArrayLike:
        rows = fnp.reshape(values, (len_of(times), len(y0)))
        return with_derivative_of(_IVP, rows, _path, problem, times, has_failed)

    fields: dict[str, Any] = {"t_events": None, "y_events": None, "sol": None}
    if listed:
        fields["t_events"] = [
            _event_times(t, problem, g) for t, g in zip(found["t_events"], events)
        ]
        fields["y_events"] = list(map(states, found["y_events"], fields["t_events"]))
    if times is None:
        times = _steps(fnp.asarray(found["t"]), t0, end, found["status"], fields["t_events"] or [])
    elif "t" in found:
        times = times[: len_of(found["t"])]
    if options.get("dense_output"):
        fields["sol"] = _DenseSolution(solver, inputs, problem)
    return completed(_IVP, found, t=times, y=states(fnp.transpose(found["y"]), times).T, **fields)


def len_of(x: ArrayLike) -> Any:
    """Unlike `len`, this may be a traced integer."""
    return fnp.shape(x)[0]


def _fetched(solver: _Solver, inputs: Any, fixed_length: int | None) -> dict[str, Any]:
    """The result, under `jit` or `vmap`. Its lengths are fetched first, and then what has them."""
    n_events, (n,), dtype = len(inputs[3]), inputs[2].shape, inputs[2].dtype

    def counts(*inputs: Any) -> Any:
        result = solver(*inputs)
        return {**result, "lengths": [len(t) for t in [result.t, *(result.t_events or [])]]}

    def part(position: int, length: Any) -> tuple[ArrayLike, ArrayLike]:
        def fetch(*given: Any) -> Any:
            result, blank = solver(*given[:-1]), given[-1]
            times = [result.t, *(result.t_events or [])][position]
            states = [np.transpose(result.y), *(result.y_events or [])][position]
            t, y = blank * np.nan, np.full((len(blank), n), np.nan, dtype)
            t[: len(times)], y[: len(times)] = times, np.reshape(states, (-1, n))
            return t, y

        size = length if type(length) is int else RUN_TIME
        like = ArrayType((size,), REAL.dtype), ArrayType((size, n), dtype)
        return on_host(_IVP, fetch, like, *inputs, fnp.zeros(length))  # type: ignore[no-any-return]

    found = on_host(_IVP, counts, _COUNTS | {"lengths": [COUNT] * (1 + n_events)}, *inputs)
    own, *of_events = found.pop("lengths")
    t, y = part(0, own if fixed_length is None else fixed_length)
    at_events = [part(1 + i, length) for i, length in enumerate(of_events)]
    found |= {"t_events": [t for t, _ in at_events], "y_events": [y for _, y in at_events]}
    return found | {"t": t, "y": y.T}  # type: ignore[no-any-return]


def _event_times(times: ArrayLike, problem: Problem, event: TracedFunction) -> ArrayLike:
    """The times, with their derivatives as roots of the event's function along the solution."""

    def level(t: ArrayLike, problem: Problem, event: TracedFunction) -> ArrayLike:
        return lax.map(lambda pair: event(*pair), (t, states_at(problem, t)))

    def solve(t: ArrayLike, r: ArrayLike, problem: Problem, event: TracedFunction) -> ArrayLike:
        def speed(pair: Any) -> ArrayLike:
            return jvp(event, pair, (np.float64(1), problem.f(*pair)))[1]

        return r / lax.map(speed, (t, states_at(problem, t)))

    return at_root(_IVP, fnp.asarray(times), level, solve, problem, event)


def _steps(
    times: ArrayLike, t0: Any, end: Any, status: Any, t_events: list[ArrayLike]
) -> ArrayLike:
    """The times that the solver chose. Only the first and the last have derivatives."""

    def moving(times: ArrayLike, t0: Any, end: Any, status: Any, t_events: Any) -> ArrayLike:
        last, positions = fnp.where(status == 0, end, times[-1]), fnp.arange(len_of(times))
        for each in t_events:
            is_stop = (status == 1) & (stop_gradient(each) == times[-1])
            last = fnp.where(is_stop.any(), fnp.sum(fnp.where(is_stop, each, 0)), last)
        return fnp.where(positions == 0, t0, fnp.where(positions == len_of(times) - 1, last, times))

    return with_derivative_of(_IVP, times, moving, times, t0, end, status, t_events)


class _DenseSolution:
    """Stands for the `sol` of `dense_output=True`."""

    def __init__(self, solver: _Solver, inputs: Any, problem: Problem) -> None:
        self._solver, self._inputs, self._problem = solver, inputs, problem

    def __call__(self, t: Any) -> ArrayLike:
        t, y0, solver = fnp.asarray(t, float), self._problem.y0, self._solver
        like = ArrayType((len(y0), *t.shape), y0.dtype)
        values = on_host(_IVP, lambda t, *inputs: solver(*inputs).sol(t), like, t, *self._inputs)

        def path(problem: Problem, t: ArrayLike) -> ArrayLike:
            order = fnp.argsort(fnp.abs(t.ravel() - problem.t0))
            return states_at(problem, t.ravel()[order])[fnp.argsort(order)].T.reshape(like.shape)

        return with_derivative_of(_IVP, values, path, self._problem, fnp.asarray(t))
