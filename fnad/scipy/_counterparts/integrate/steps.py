"""Single steps of Runge-Kutta methods. `f(t, y)` is the right-hand side."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from scipy.integrate import RK45

import fnad.numpy as fnp
from fnad import lax
from fnad.numpy.handles.at import at
from fnad.numpy.handles.convert import ArrayLike
from fnad.scipy._counterparts.integrate.probes import probed
from fnad.scipy._counterparts.jacobian_solves import Jacobian
from fnad.transforms.custom.implicit import at_root
from fnad.transforms.custom.traced_function import TracedFunction

RightHandSide = Callable[[ArrayLike, ArrayLike], ArrayLike]


def root_mean_square(x: ArrayLike) -> ArrayLike:
    return fnp.sqrt(fnp.mean(fnp.abs(x) ** 2))


def combined(weights: ArrayLike, slopes: ArrayLike) -> ArrayLike:
    return fnp.tensordot(weights, slopes, 1)


def stages(method: Any, f: RightHandSide, t: ArrayLike, y: ArrayLike, h: ArrayLike) -> ArrayLike:
    """The slopes of one of SciPy's explicit methods. The last is at the end of the step."""
    count = method.n_stages + 1
    weights = np.zeros((count, count))
    weights[:-1, : method.A.shape[1]], weights[-1, :-1] = method.A, method.B
    weights, nodes = fnp.asarray(weights), fnp.asarray(np.append(method.C, 1))

    # A loop, so that the compiler sees the right-hand side once.
    def stage(s: Any, slopes: ArrayLike) -> ArrayLike:
        return at(slopes)[s].set(f(t + nodes[s] * h, y + combined(weights[s], slopes) * h))

    return lax.fori_loop(0, count, stage, fnp.zeros((count, *y.shape), y.dtype))


def _with_probe(f: TracedFunction) -> RightHandSide:
    """For a state that has the probe as its second row."""
    return lambda t, z: fnp.stack(probed(f, (t, z[0]), (None, z[1])))


class Stepper(Protocol):
    # The power of the step in the estimate of its error.
    error_order: int

    def attempt(
        self, f: TracedFunction, t: Any, z: Any, h: Any, scale: Any
    ) -> tuple[Any, Any, Any]:
        """With the probe and no derivatives: the new state, its error, and a hint for `step`."""

    def step(self, f: TracedFunction, t: Any, y: Any, h: Any, hint: Any) -> ArrayLike:
        """The same step of the state alone, with derivatives."""


class DormandPrince:
    """The explicit pair of orders 5 and 4."""

    error_order = 5

    def attempt(
        self, f: TracedFunction, t: Any, z: Any, h: Any, scale: Any
    ) -> tuple[Any, Any, Any]:
        slopes = stages(RK45, _with_probe(f), t, z, h)
        return z + h * combined(RK45.B, slopes[:-1]), h * combined(RK45.E, slopes), ()

    def step(self, f: TracedFunction, t: Any, y: Any, h: Any, hint: Any) -> ArrayLike:
        return y + h * combined(RK45.B, stages(RK45, f, t, y, h)[:-1])


_RADAU_NODES = np.array([4 - 6**0.5, 4 + 6**0.5, 10]) / 10
# A collocation method integrates the polynomial through its slopes exactly.
_POWERS = np.vander(_RADAU_NODES, increasing=True)
_RADAU_WEIGHTS = (_POWERS * _RADAU_NODES[:, None] / np.arange(1, 4)) @ np.linalg.inv(_POWERS)
_MOST_ITERATIONS = 12


def _collocation(gains: ArrayLike, f: RightHandSide, t: Any, y: ArrayLike, h: Any) -> ArrayLike:
    """Zero if `gains` are what the state gains up to each node."""
    slopes = lax.map(lambda node: f(*node), (t + _RADAU_NODES * h, y + gains))
    return gains - h * combined(_RADAU_WEIGHTS, slopes)


class RadauIIA:
    """The implicit method of order 5, for stiff systems. Two half steps estimate its error."""

    error_order = 6

    def _gains(self, f: TracedFunction, t: Any, z: ArrayLike, h: Any, scale: Any) -> ArrayLike:
        """By Newton's method with a fixed Jacobian. They are NaN if that does not converge."""
        jacobian = Jacobian(_collocation, fnp.zeros((3, *z.shape[1:]), z.dtype), f, t, z[0], h)

        def iterate(state: Any) -> Any:
            count, gains, _ = state
            residuals = _collocation(gains, _with_probe(f), t, z, h)
            change = jacobian.solve(residuals.swapaxes(0, 1)).swapaxes(0, 1)
            return count + 1, gains - change, root_mean_square(change / scale)

        goes_on = lambda state: (state[0] < _MOST_ITERATIONS) & (state[2] > 0.01)
        start = 0, fnp.zeros((3, *z.shape), z.dtype), np.float64(np.inf)
        _, gains, change = lax.while_loop(goes_on, iterate, start)
        return fnp.where(change <= 0.1, gains, np.nan)

    def attempt(
        self, f: TracedFunction, t: Any, z: Any, h: Any, scale: Any
    ) -> tuple[Any, Any, Any]:
        def part(gained: ArrayLike, fractions: ArrayLike) -> tuple[ArrayLike, ArrayLike]:
            start, length = fractions
            begun = z + fnp.where(start > 0, gained, 0)
            gains = self._gains(f, t + start * h, begun, length * h, scale)
            return gains[-1], gains

        parts = np.array([[0, 1], [0, 0.5], [0.5, 0.5]])
        whole, first, second = lax.scan(part, fnp.zeros_like(z), parts)[1]
        return z + whole[-1], whole[-1] - first[-1] - second[-1], whole[:, 0]

    def step(self, f: TracedFunction, t: Any, y: Any, h: Any, hint: Any) -> ArrayLike:
        solve = lambda gains, r, *args: Jacobian(_collocation, gains, *args).solve(r)
        return y + at_root("an implicit step", hint, _collocation, solve, f, t, y, h)[-1]
