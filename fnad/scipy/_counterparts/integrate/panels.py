"""An integral as a sum of Gauss rules on frozen panels, in a form that can be differentiated."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import fnad.numpy as fnp
from fnad import lax
from fnad.numpy.handles.at import at
from fnad.numpy.handles.convert import ArrayLike
from fnad.scipy._counterparts.integrate.probes import are_crossed, frozen, probed, switches
from fnad.transforms.autodiff.derivatives import jvp, stop_gradient
from fnad.transforms.batching.vmap import vmap
from fnad.transforms.custom.implicit import at_root
from fnad.transforms.custom.traced_function import TracedFunction

_FIRST_PANELS, _MOST_PANELS = 8, 1000
_COARSE, _FINE = (np.polynomial.legendre.leggauss(n) for n in (8, 15))


class Interval(NamedTuple):
    """From `a` to `b`. None stands for -inf as the first, and for +inf as the second."""

    a: ArrayLike
    b: ArrayLike

    def point(self, u: ArrayLike) -> tuple[ArrayLike, ArrayLike]:
        """The point for a `u` between 0 and 1, and its slope in `u`.

        The points crowd toward each end, so that 1 / sqrt(x) there becomes smooth in `u`.
        """
        sin, cos = fnp.sin(math.pi / 2 * u), fnp.sin(math.pi / 2 * (1 - u))
        if self.a is None and self.b is None:
            return (sin / cos - cos / sin) / 2, math.pi / 4 / (sin * cos) ** 2
        if self.a is None:
            return self.b - (cos / sin) ** 2, math.pi * cos / sin**3
        if self.b is None:
            return self.a + (sin / cos) ** 2, math.pi * sin / cos**3
        width = self.b - self.a
        return fnp.where(
            u < 0.5, self.a + width * sin**2, self.b - width * cos**2
        ), math.pi * width * sin * cos

    def fraction(self, x: ArrayLike) -> ArrayLike:
        """The inverse of `point`, on a finite interval."""
        return 2 / math.pi * fnp.arcsin(fnp.sqrt(fnp.clip((x - self.a) / (self.b - self.a), 0, 1)))


def _gauss(rule: Any, function: Callable[..., Any], start: ArrayLike, stop: ArrayLike) -> ArrayLike:
    nodes, weights = rule
    half = (stop - start) / 2
    return half * fnp.tensordot(weights, vmap(function)(start + half * (1 + nodes)), 1)


def _panels(
    f: TracedFunction, interval: Interval, breaks: ArrayLike, tolerance: Any, is_probed: Any
) -> tuple[ArrayLike, ArrayLike, ArrayLike, ArrayLike]:
    """Halve the worst panel in turn. Gives their ends, their count, the error, and the scale."""

    def integrand(u: ArrayLike) -> ArrayLike:
        x, slope = interval.point(u)
        value, probe = probed(f, [x], [None])
        both = fnp.stack([value, fnp.where(is_probed, probe, 0)]).reshape(2, -1) * slope
        return fnp.stack([both, fnp.abs(both)])

    def measured(ends: ArrayLike) -> ArrayLike:
        """For the value and for the probe: the error, and the integral of the magnitude."""
        coarse, fine = (_gauss(rule, integrand, *ends) for rule in (_COARSE, _FINE))
        return fnp.abs(fnp.stack([fine[0] - coarse[0], fine[1]])).sum(-1)

    # A switch must lie within a panel, not on its edge. So the edges avoid round numbers.
    uneven = np.linspace(0, 1, _FIRST_PANELS + 1) ** (math.pi / 3)
    edges = fnp.sort(
        fnp.clip(fnp.concatenate([uneven, breaks - 1e-7, breaks + math.e * 1e-7]), 0, 1)
    )
    first = fnp.stack([edges[:-1], edges[1:]], 1)
    most = _MOST_PANELS + len(first)

    def shares(sizes: ArrayLike) -> ArrayLike:
        return (sizes[:, 0] / (sizes[:, 1].sum(0) + np.finfo(float).tiny)).max(1)

    def refine(state: Any) -> Any:
        count, pending, ends, sizes = state
        sizes = at(sizes)[pending].set(measured(ends[pending]))
        # The panels from `pending` up to the count have yet to be measured.
        is_measured = pending == count - 1
        errors = shares(sizes)
        splits = is_measured & (errors.sum() > tolerance) & (count + 2 <= 2 * most)

        def split() -> Any:
            worst = fnp.argmax(errors)
            start, stop = ends[worst]
            halves = fnp.array([[start, (start + stop) / 2], [(start + stop) / 2, stop]])
            emptied = at(ends)[worst].set(0.0)
            return (
                count + 2,
                at(emptied)[count + np.arange(2)].set(halves),
                at(sizes)[worst].set(0.0),
            )

        count, ends, sizes = lax.cond(splits, split, lambda: (count, ends, sizes))
        return count, pending + 1, ends, sizes

    ends = fnp.concatenate([first, np.zeros((2 * most - len(first), 2))])
    start = np.int64(len(first)), np.int64(0), ends, np.zeros((2 * most, 2, 2))
    count, _, ends, sizes = lax.while_loop(lambda state: state[1] < state[0], refine, start)
    return ends, count, shares(sizes).sum(), sizes[:, 1, 0].sum()


def _split_at_switch(f: TracedFunction, interval: Interval, start: Any, stop: Any) -> ArrayLike:
    """Where in a panel the function jumps or has a kink, with its derivatives. Else the start."""
    fixed = frozen(f), stop_gradient(interval)

    def levels(u: ArrayLike, f: TracedFunction, interval: Interval) -> ArrayLike:
        return switches(f, interval.point(u)[0])

    before = levels(start, *fixed)
    crossed = are_crossed(before, levels(stop, *fixed))

    def located() -> ArrayLike:
        which = fnp.argmax(crossed)

        def halve(_: Any, ends: Any) -> Any:
            middle = (ends[0] + ends[1]) / 2
            is_past = are_crossed(before[which], levels(middle, *fixed)[which])
            return fnp.where(is_past, ends[0], middle), fnp.where(is_past, middle, ends[1])

        def level(u: ArrayLike, which: ArrayLike, *args: Any) -> ArrayLike:
            return levels(u, *args)[which]

        solve = lambda u, r, *args: r / jvp(lambda u: level(u, *args), (u,), (np.float64(1),))[1]
        root = lax.fori_loop(0, 53, halve, (start, stop))[1]
        return at_root("a switch", root[()], level, solve, which, f, interval)

    return lax.cond(crossed.any(), located, lambda: start)


def integral(
    answer: ArrayLike,
    f: TracedFunction,
    interval: Interval,
    points: ArrayLike,
    tolerance: Any,
    doubt: Any,
) -> ArrayLike:
    """The integral of `f`, or NaN unless it is SciPy's `answer` to within that one's `doubt`.

    A limit moves in one of two ways. Where `f` is regular, the panels stay, and a sliver of no
    width is added. Where it is singular, as at a turning point, the panels move with the limit.
    """
    fixed, still, tolerance = frozen(f), stop_gradient(interval), stop_gradient(tolerance)
    samples = vmap(lambda u: fnp.max(fnp.abs(fixed(still.point(u)[0]))))(
        np.linspace(0.03, 0.97, 16)
    )
    width = fnp.abs(still.point(0.6)[0] - still.point(0.4)[0])

    def is_regular(end: ArrayLike) -> ArrayLike:
        value, slope = jvp(fixed, (end,), (np.float64(1),))
        is_gentle = fnp.max(fnp.abs(slope)) * width <= 1e5 * fnp.maximum(
            fnp.max(samples), fnp.max(fnp.abs(value))
        )
        return fnp.all(fnp.isfinite(value)) & is_gentle

    regular = [np.True_ if end is None else is_regular(end) for end in still]
    moving = Interval(
        *(
            None if a is None else fnp.where(r, a, b)[()]
            for r, a, b in zip(regular, still, interval)
        )
    )
    breaks = still.fraction(stop_gradient(points)) if len(points) else np.zeros(0)
    ends, count, error, scale = _panels(fixed, still, breaks, tolerance, regular[0] & regular[1])

    def integrand(u: ArrayLike) -> ArrayLike:
        x, slope = moving.point(u)
        return f(x) * slope

    def add_panel(k: Any, total: ArrayLike) -> ArrayLike:
        def panel() -> ArrayLike:
            if not switches(fixed, samples[0]).size:
                return _gauss(_FINE, integrand, start, stop)
            middle = _split_at_switch(f, moving, start, stop)
            left = lax.cond(
                middle > start, lambda: _gauss(_FINE, integrand, start, middle), nothing
            )
            return left + _gauss(_FINE, integrand, middle, stop)

        start, stop = ends[k]
        return total + lax.cond(stop > start, panel, nothing)

    def nothing() -> ArrayLike:
        return fnp.zeros_like(answer)[()]

    total = lax.fori_loop(0, count, add_panel, nothing())
    for sign, is_kept, was, end in zip((-1, 1), regular, still, interval):
        if end is not None:
            sliver = lambda was=was, end=end: _gauss(_COARSE, f, was, end)
            total = total + sign * lax.cond(is_kept, sliver, nothing)
    slack = fnp.maximum(100 * tolerance, 1e-5)
    agrees = (
        fnp.sum(fnp.abs(stop_gradient(total) - answer)) <= (slack + stop_gradient(doubt)) * scale
    )
    return total * fnp.where(agrees & (error <= slack), 1, np.nan)
