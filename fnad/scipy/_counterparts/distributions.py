"""The distributions of `scipy.stats`.

Each has formulas for its standard form, such as `_logpdf`, which are followed as they are. SciPy's
public methods call those on the valid elements alone. Here they get all, to keep shapes fixed.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import stats
from scipy._lib import _util
from scipy.stats._distn_infrastructure import xpx  # Its own place differs between versions.

import fnad.numpy as fnp
from fnad import lax
from fnad.core.types import ArrayType
from fnad.numpy.handles.convert import ArrayLike, is_traced
from fnad.scipy._counterparts.integrate.quadrature import quad
from fnad.scipy._counterparts.registry import replaces, replaces_each
from fnad.scipy._counterparts.solving import REAL, type_of
from fnad.transforms.batching.vmap import vmap
from fnad.transforms.custom.host import on_host
from fnad.transforms.custom.implicit import at_root
from fnad.transforms.custom.traced_function import traced_function
from fnad.transforms.frontend.crossing import result_of

_CONTINUOUS, _DISCRETE = stats.rv_continuous, stats.rv_discrete
# What each method gives below the support, and above it.
_OUTSIDE = {"pdf": (0, 0), "pmf": (0, 0), "cdf": (0, 1), "sf": (1, 0)}


def _chosen(condition: ArrayLike, where_true: Any, where_false: Any) -> ArrayLike:
    """`where`, which costs nothing if the condition is known to hold throughout."""
    holds = not is_traced(condition) and np.all(condition)
    return where_true if holds else fnp.where(condition, where_true, where_false)


def _parameters(
    dist: Any, args: Any, kwargs: Any
) -> tuple[list[ArrayLike], ArrayLike, ArrayLike, ArrayLike]:
    """The shapes, the location, the scale, and where they are valid."""
    shapes, loc, scale = dist._parse_args(*args, **kwargs)
    shapes, loc, scale = list(map(fnp.asarray, shapes)), fnp.asarray(loc), fnp.asarray(scale)
    return shapes, loc, scale, fnp.logical_and(result_of(dist._argcheck, *shapes), scale > 0)


def _formula(method: Any, x: ArrayLike, shapes: Sequence[ArrayLike]) -> ArrayLike:
    """A formula's result. Some need arrays with an axis, and of the full shape for `x`."""
    shape = fnp.broadcast_shapes(x.shape, *(each.shape for each in shapes)) if shapes else x.shape

    def flat(y: ArrayLike) -> ArrayLike:
        return fnp.ravel(y if y.shape == shape else fnp.broadcast_to(y, shape))

    given = [flat(x), *(flat(each) if each.ndim else each[None] for each in shapes)]
    with np.errstate(all="ignore"):
        result = fnp.asarray(result_of(method, *given))
    return fnp.broadcast_to(result, given[0].shape).reshape(shape)


def _interior(lower: ArrayLike, upper: ArrayLike) -> ArrayLike:
    """Some point of the support."""
    with np.errstate(all="ignore"):
        one_sided = fnp.where(
            fnp.isfinite(lower), lower + 1, fnp.where(fnp.isfinite(upper), upper - 1, 0)
        )
        return fnp.where(fnp.isfinite(lower + upper), (lower + upper) / 2, one_sided)


@replaces_each(_CONTINUOUS.pdf, _CONTINUOUS.logpdf, _DISCRETE.pmf, _DISCRETE.logpmf)
@replaces_each(_CONTINUOUS.cdf, _CONTINUOUS.logcdf, _DISCRETE.cdf, _DISCRETE.logcdf)
@replaces_each(_CONTINUOUS.sf, _CONTINUOUS.logsf, _DISCRETE.sf, _DISCRETE.logsf)
def _probability(method: Any, dist: Any, *args: Any, **kwargs: Any) -> ArrayLike:
    name, is_discrete = method.__name__, isinstance(dist, _DISCRETE)
    x, *args = args or [kwargs.pop("k" if is_discrete else "x")]  # type: ignore[assignment]
    shapes, loc, scale, is_valid = _parameters(dist, args, kwargs)
    # A NaN location spoils every result, at less cost than a choice for each element would.
    x, loc = fnp.asarray(x), fnp.asarray(_chosen(is_valid, loc, np.nan))
    z = x if _is(loc, 0) else x - loc
    z = (z if _is(scale, 1) else z / scale).astype(np.promote_types(x.dtype, float), copy=False)
    lower, upper = result_of(dist._get_support, *shapes)
    is_log, kind = name.startswith("log"), name.removeprefix("log")
    if kind == "pmf":
        inside = (z >= lower) & (z <= upper) & result_of(dist._nonzero, z, *shapes)
    elif is_discrete:
        inside = (z >= lower) & (z < upper) & fnp.isfinite(z)
    elif kind == "pdf" and _is(lower, -np.inf) and _is(upper, np.inf):
        inside = np.True_
    else:
        inside = result_of(
            dist._support_mask if kind == "pdf" else dist._open_support_mask, z, *shapes
        )
    given = z
    if kind != "pdf":  # Outside the support a sum or a search might not end, unlike a formula.
        harmless = _interior(lower, upper)
        given = fnp.asarray(_chosen(inside, z, fnp.floor(harmless) if is_discrete else harmless))
    y = _formula(getattr(dist, f"_{name}"), given, shapes)
    with np.errstate(all="ignore"):
        if kind == "pdf" and not _is(scale, 1):
            y = y - fnp.log(scale) if is_log else y / scale
        below, above = np.log(_OUTSIDE[kind]) if is_log else np.array(_OUTSIDE[kind], float)
    if is_discrete and not is_log:  # Unlike `clip`, this keeps the whole derivative at 0 and 1.
        y = fnp.where(y > 1, 1, fnp.where(y < 0, 0, y))
    if inside is not np.True_:
        outside = below if below == above else fnp.where(z >= upper, above, below)
        y = _chosen(inside, y, fnp.where(fnp.isnan(z), dist.badvalue, outside))
    return fnp.asarray(y)[()]


def _is(x: ArrayLike, number: float) -> bool:
    return not is_traced(x) and np.ndim(x) == 0 and bool(x == number)


@replaces_each(_CONTINUOUS.ppf, _CONTINUOUS.isf)
def _quantile(method: Any, dist: Any, *args: Any, **kwargs: Any) -> ArrayLike:
    q, *args = args or [kwargs.pop("q")]  # type: ignore[assignment]
    (shapes, loc, scale, is_valid), q = _parameters(dist, args, kwargs), fnp.asarray(q, float)
    ends = result_of(dist._get_support, *shapes)[:: 1 if method.__name__ == "ppf" else -1]
    inside = (q > 0) & (q < 1)
    z = _formula(getattr(dist, f"_{method.__name__}"), fnp.asarray(_chosen(inside, q, 0.5)), shapes)
    z = _chosen(inside, z, fnp.where(q == 0, ends[0], fnp.where(q == 1, ends[1], dist.badvalue)))
    return fnp.asarray(_chosen(is_valid, z * scale + loc, dist.badvalue))[()]


@replaces_each(_DISCRETE.ppf, _DISCRETE.isf)
def _discrete_quantile(method: Any, dist: Any, *args: Any, **kwargs: Any) -> ArrayLike:
    """It is constant between jumps, and moves only with the location."""
    q, *args = args or [kwargs.pop("q")]  # type: ignore[assignment]
    (shapes, loc, _, _), q = _parameters(dist, args, kwargs), fnp.asarray(q)
    like = ArrayType(np.broadcast_shapes(*[x.shape for x in (q, *shapes)]), REAL.dtype)
    return (
        on_host(f"{dist.name}.{method.__name__}", functools.partial(method, dist), like, q, *shapes)
        + loc
    )


def _own(name: str, *dists: Any) -> list[Any]:
    return [vars(type(dist))[name] for dist in dists if name in vars(type(dist))]


_COMPILED_QUANTILES = stats.invgauss, stats.skewnorm, stats.rice, stats.cosine


@replaces_each(
    _CONTINUOUS._ppf,
    *_own("_ppf", *_COMPILED_QUANTILES),
    *_own("_isf", *_COMPILED_QUANTILES),
    by_name=False,
)
def _quantile_as_root(method: Any, dist: Any, q: ArrayLike, *shapes: ArrayLike) -> ArrayLike:
    """For a quantile that SciPy finds by a search."""
    arrays = fnp.broadcast_arrays(fnp.asarray(q, float), *map(fnp.asarray, shapes))
    q, shapes = arrays[0], arrays[1:]
    name, sign = f"{dist.name}.{method.__name__[1:]}", 1 if method.__name__ == "_ppf" else -1

    def of_x(formula: Any) -> Any:
        return traced_function(lambda x: _formula(formula, x, shapes), name, type_of(q))

    tail, density = of_x(dist._cdf if sign > 0 else dist._sf), of_x(dist._pdf)
    x = on_host(name, functools.partial(method, dist), type_of(q), q, *shapes)
    residual = lambda x, q, tail, _: tail(x) - q
    return at_root(
        name, x, residual, lambda x, r, q, _, density: sign * r / density(x), q, tail, density
    )


@replaces(_CONTINUOUS._cdf)
def _integral_of_density(dist: Any, x: ArrayLike, *shapes: ArrayLike) -> ArrayLike:
    def single(x: ArrayLike, *shapes: ArrayLike) -> ArrayLike:
        density = lambda t: _formula(dist._pdf, fnp.asarray(t), list(map(fnp.asarray, shapes)))
        return quad(density, result_of(dist._get_support, *shapes)[0], x)[0]

    arrays = fnp.broadcast_arrays(fnp.asarray(x, float), *shapes)
    return vmap(single)(*map(fnp.ravel, arrays)).reshape(arrays[0].shape)


@replaces(_DISCRETE._cdf)
def _sum_of_masses(dist: Any, x: ArrayLike, *shapes: ArrayLike) -> ArrayLike:
    """One loop serves all elements, where SciPy has a sum for each."""
    lower, last = result_of(dist._get_support, *shapes)[0], fnp.floor(x)

    def add_mass(step: ArrayLike, total: ArrayLike) -> ArrayLike:
        mass = _formula(dist._pmf, fnp.minimum(lower + step, last), shapes)
        return total + fnp.where(lower + step <= last, mass, 0)

    counts = fnp.where(fnp.isfinite(last - lower), last - lower + 1, 0).astype(int)
    return lax.fori_loop(0, fnp.max(counts, initial=0), add_mass, fnp.zeros(x.shape))


@replaces_each(_CONTINUOUS._logcdf, _CONTINUOUS._logsf)
def _logarithm_of_tail(method: Any, dist: Any, x: ArrayLike, *shapes: ArrayLike) -> ArrayLike:
    """SciPy finds the smaller tail by the median, which costs far more than looking at it."""
    tails = result_of(dist._cdf, x, *shapes), result_of(dist._sf, x, *shapes)
    own, other = tails if method.__name__ == "_logcdf" else tails[::-1]
    is_small = own < 0.5
    return fnp.where(
        is_small, fnp.log(fnp.where(is_small, own, 1)), fnp.log1p(-fnp.where(is_small, 0, other))
    )


@replaces_each(_CONTINUOUS.mean, _CONTINUOUS.var, _CONTINUOUS.std)
def _moment(method: Any, dist: Any, *args: Any, **kwargs: Any) -> ArrayLike:
    shapes, loc, scale, is_valid = _parameters(dist, args, kwargs)
    asked = {"moments": "mv"} if dist._stats_has_moments else {}
    given = [fnp.atleast_1d(x) for x in fnp.broadcast_arrays(*shapes)]
    with np.errstate(all="ignore"):
        mean, variance = result_of(dist._stats, *given, **asked)[:2]
        mean = result_of(dist._munp, 1, *given) if mean is None else mean
        if method.__name__ == "mean":
            y = mean * scale + loc
        else:
            variance = result_of(dist._munp, 2, *given) - mean**2 if variance is None else variance
            y = variance * scale**2 if method.__name__ == "var" else fnp.sqrt(variance) * scale
    shape = np.broadcast_shapes(*[x.shape for x in (*shapes, loc, scale)])
    return fnp.broadcast_to(_chosen(is_valid, y, dist.badvalue), shape or 1).reshape(shape)[()]


@replaces(stats.distributions.rv_frozen.__init__)
def _freeze(frozen: Any, dist: Any, *args: Any, **kwargs: Any) -> None:
    """SciPy makes a copy of the distribution, which takes far longer than any use of it."""
    frozen.dist, frozen.args, frozen.kwds = dist, args, kwargs
    frozen.a, frozen.b = result_of(dist._get_support, *dist._parse_args(*args, **kwargs)[0])


@replaces(xpx.apply_where)
def _apply_where(
    cond: ArrayLike, args: Any, f1: Any, f2: Any = None, fill_value: Any = None, **_: Any
) -> ArrayLike:
    cond, *arrays = fnp.broadcast_arrays(cond, *(args if isinstance(args, tuple) else [args]))
    if not is_traced(cond) and (cond.all() or not (f2 is None or cond.any())):
        return fnp.asarray(result_of(f1 if cond.all() else f2, *arrays))
    with np.errstate(all="ignore"):
        other = fill_value if f2 is None else result_of(f2, *arrays)
        return fnp.where(cond, result_of(f1, *arrays), other)


@replaces(_util._lazyselect)
def _select(
    condlist: Any, choicelist: Sequence[Callable[..., Any]], arrays: Any, default: Any = 0
) -> ArrayLike:
    result, arrays = default, fnp.broadcast_arrays(*arrays)
    with np.errstate(all="ignore"):
        for condition, function in zip(condlist, choicelist):
            result = fnp.where(condition, result_of(function, *arrays), result)
    return result
