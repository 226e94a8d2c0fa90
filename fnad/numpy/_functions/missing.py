"""Reductions that skip NaN. A skipped element has the gradient zero."""

from __future__ import annotations

from typing import Any

import numpy as np

from fnad.core.errors import DtypeError
from fnad.core.types import is_inexact
from fnad.numpy._functions import reductions, statistics
from fnad.numpy._functions.elementwise import require
from fnad.numpy._functions.elementwise import where as choose
from fnad.numpy.handles.convert import ArrayLike, as_array
from fnad.numpy.handles.dispatch import implements


def _filled(a: ArrayLike, fill: float) -> ArrayLike:
    x = as_array(a)
    return choose(np.isnan(x), fill, x) if is_inexact(x.dtype) else x


def _present(x: ArrayLike, where: ArrayLike, dtype: Any = None) -> ArrayLike:
    """`where`, less the NaNs of `x`, for a reduction in `dtype`."""
    if not is_inexact(x.dtype):
        return where
    if dtype is not None and not is_inexact(np.dtype(dtype)):
        raise DtypeError("If a is inexact, then dtype must be inexact")
    return ~np.isnan(x) if where is True else ~np.isnan(x) & as_array(where)


def _total(original: Any, plain: Any, identity: int) -> None:
    @implements(original)
    def total(
        a: ArrayLike,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        keepdims: bool = False,
        initial: Any = None,
        where: ArrayLike = True,
    ) -> ArrayLike:
        return plain(_filled(a, identity), axis, dtype, None, keepdims, initial, where)


_total(np.nansum, reductions.sum, 0)
_total(np.nanprod, reductions.prod, 1)


def _running(original: Any, plain: Any, identity: int) -> None:
    @implements(original)
    def running(a: ArrayLike, axis: Any = None, dtype: Any = None, out: Any = None) -> ArrayLike:
        return plain(_filled(a, identity), axis, dtype)


_running(np.nancumsum, np.cumsum, 0)
_running(np.nancumprod, np.cumprod, 1)


def _extreme(original: Any, plain: Any, loser: float) -> None:
    @implements(original)
    def extreme(
        a: ArrayLike,
        axis: Any = None,
        out: Any = None,
        keepdims: bool = False,
        initial: Any = None,
        where: ArrayLike = True,
    ) -> ArrayLike:
        x = as_array(a)
        options = {"keepdims": keepdims, "where": where}
        if not is_inexact(x.dtype):
            return plain(x, axis, initial=initial, **options)
        start = None if initial is None else _filled(initial, loser)
        result = plain(_filled(x, loser), axis, initial=start, **options)
        is_void = reductions.prod(np.isnan(x), axis, bool, **options)
        return choose(is_void if initial is None else is_void & np.isnan(initial), np.nan, result)


_extreme(np.nanmax, reductions.max, -np.inf)
_extreme(np.nanmin, reductions.min, np.inf)


def _position(original: Any, plain: Any, loser: float) -> None:
    @implements(original)
    def position(
        a: ArrayLike, axis: int | None = None, out: Any = None, *, keepdims: bool = False
    ) -> ArrayLike:
        found = plain(_filled(a, loser), axis, keepdims=keepdims)
        has_any = np.any(~np.isnan(as_array(a)), axis, keepdims=keepdims)
        return require(found, has_any, "All-NaN slice encountered")


_position(np.nanargmax, np.argmax, -np.inf)
_position(np.nanargmin, np.argmin, np.inf)


@implements(np.nanmean)
def nanmean(
    a: ArrayLike,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    *,
    where: ArrayLike = True,
) -> ArrayLike:
    x = as_array(a)
    return reductions.mean(x, axis, dtype, None, keepdims, where=_present(x, where, dtype))


def _dispersion(original: Any, finish: Any) -> None:
    @implements(original)
    def dispersion(
        a: ArrayLike,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        ddof: Any = 0,
        keepdims: bool = False,
        *,
        where: ArrayLike = True,
        mean: ArrayLike = None,
        correction: Any = None,
    ) -> ArrayLike:
        x, ddof = as_array(a), statistics.degrees_lost(ddof, correction)
        where = _present(x, where, dtype)
        result = statistics.var(x, axis, dtype, None, ddof, keepdims, where=where, mean=mean)
        if not is_inexact(x.dtype):
            return finish(result)
        has_freedom = reductions.count_reduced(x, axis, keepdims, where) > ddof
        return choose(has_freedom, finish(result), np.nan)


_dispersion(np.nanvar, lambda variance: variance)
_dispersion(np.nanstd, statistics.root_of_variance)
