"""pandas' statistics, which skip NaN unless told not to. Each works on the rows of a matrix."""

from __future__ import annotations

from typing import Any

import numpy as np

from fnad.numpy.handles.convert import ArrayLike
from fnad.numpy.handles.known import unsupported

# What takes the place of a skipped element.
_NEUTRAL = {"sum": 0, "prod": 1, "min": np.inf, "max": -np.inf, "any": False, "all": True}
_RUNNING = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}


def _filled(name: str, x: ArrayLike, counts: ArrayLike) -> ArrayLike:
    neutral = _NEUTRAL[name]
    if x.dtype.kind != "f" and name in ("min", "max"):
        neutral = np.max(x) if name == "min" else np.min(x)
    return np.where(counts, x, neutral)


def _counted(x: ArrayLike, belongs: Any, skipna: bool) -> ArrayLike:
    skips = skipna and x.dtype.kind in "fc"
    return belongs & ~np.isnan(x) if skips else np.broadcast_to(belongs, x.shape)


def _nan_unless(holds: ArrayLike, x: ArrayLike) -> ArrayLike:
    return np.where(holds, x, np.nan)


def reduced(
    name: str, x: ArrayLike, belongs: Any = True, *, skipna: bool = True, **options: Any
) -> ArrayLike:
    """The statistic `name` of the elements that `belongs` flags in each row."""
    counts = _counted(x, belongs, skipna)
    n = np.sum(counts, -1)
    if name in ("any", "all"):
        return getattr(np, name)(_filled(name, x != 0, counts), -1)
    if name in _NEUTRAL:
        found = getattr(np, name)(_filled(name, x, counts), -1)
        least = max(options.get("min_count", 0), name in ("min", "max") and x.dtype.kind == "f")
        return _nan_unless(n >= least, found) if least else found
    if name in ("first", "last"):
        order = slice(None, None, 1 if name == "first" else -1)
        chosen = counts[..., order] & (np.cumsum(counts[..., order], -1) == 1)
        found = np.sum(np.where(chosen, x[..., order], 0), -1, x.dtype)
        return _nan_unless(n > 0, found) if x.dtype.kind in "fc" else found
    x = x if x.dtype.kind in "fc" else x.astype(float)
    if name == "median":
        median = np.nanmedian(_nan_unless(counts, x), -1)
        return _nan_unless(~np.any(counts & np.isnan(x), -1), median)
    n = n.astype(x.real.dtype)
    mean = _nan_unless(n > 0, np.sum(np.where(counts, x, 0), -1) / np.maximum(n, 1))
    if name == "mean":
        return mean
    if name not in ("var", "std", "sem"):
        raise unsupported(f"The statistic {name}")
    freedom = n - options.get("ddof", 1)
    squares = np.sum(abs(np.where(counts, x - np.expand_dims(mean, -1), 0)) ** 2, -1)
    variance = _nan_unless(freedom > 0, squares / np.where(freedom > 0, freedom, 1))
    return variance if name == "var" else np.sqrt(variance / n if name == "sem" else variance)


def accumulated(name: str, x: ArrayLike, belongs: Any = True, *, skipna: bool = True) -> ArrayLike:
    """`cumsum` and its like along each row. A skipped element stays NaN."""
    name, counts = name.removeprefix("cum"), _counted(x, belongs, skipna)
    found = _RUNNING[name].accumulate(_filled(name, x, counts), axis=-1)
    return _nan_unless(counts, found) if x.dtype.kind in "fc" else found
