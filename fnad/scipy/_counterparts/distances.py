"""`cdist`, `pdist` and `squareform`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special
from scipy.spatial import distance

import fnad.numpy as fnp
from fnad.core.errors import ShapeError
from fnad.numpy.handles.convert import ArrayLike, apply, is_traced
from fnad.numpy.handles.known import unsupported
from fnad.primitives.linalg.functions import length
from fnad.scipy._counterparts.registry import checked, replaces
from fnad.transforms.batching.vmap import vmap
from fnad.transforms.frontend.crossing import result_of


def _total(terms: ArrayLike, w: ArrayLike = None) -> ArrayLike:
    return fnp.sum(terms if w is None else terms * w, -1)


def _root(squares: ArrayLike) -> ArrayLike:
    """Its slope is 0 where two points coincide, as that of `np.linalg.norm` is."""
    return apply(length, squares)


def minkowski(u: ArrayLike, v: ArrayLike, p: Any = 2.0, w: ArrayLike = None) -> ArrayLike:
    """The distance between points, along the last axis."""
    if not is_traced(p) and p in (1, 2, math.inf):
        return _METRICS[{1: "cityblock", 2: "euclidean"}.get(p, "chebyshev")](u, v, w=w)
    total = _total(fnp.abs(u - v) ** p, w)
    return fnp.where(total == 0, 0, fnp.where(total == 0, 1, total) ** (1 / p))


def _cosine(u: ArrayLike, v: ArrayLike, w: ArrayLike = None) -> ArrayLike:
    return 1 - _total(u * v, w) / fnp.sqrt(_total(u * u, w) * _total(v * v, w))


def _canberra(u: ArrayLike, v: ArrayLike, w: ArrayLike = None) -> ArrayLike:
    sizes = fnp.abs(u) + fnp.abs(v)
    return _total(fnp.abs(u - v) / fnp.where(sizes == 0, 1, sizes), w)


def _jensen_shannon(u: ArrayLike, v: ArrayLike) -> ArrayLike:
    u, v = (x / fnp.sum(x, -1, keepdims=True) for x in (u, v))
    return _root(_total(special.rel_entr(u, (u + v) / 2) + special.rel_entr(v, (u + v) / 2)) / 2)


def _centred(x: ArrayLike, w: ArrayLike) -> ArrayLike:
    return x - fnp.average(x, -1, w, keepdims=True)


_METRICS: dict[str, Callable[..., ArrayLike]] = {
    "braycurtis": lambda u, v, w=None: _total(fnp.abs(u - v), w) / _total(fnp.abs(u + v), w),
    "canberra": _canberra,
    "chebyshev": lambda u, v, w=None: fnp.max(
        fnp.abs(u - v) * (1 if w is None else fnp.asarray(w) > 0), -1
    ),
    "cityblock": lambda u, v, w=None: _total(fnp.abs(u - v), w),
    "correlation": lambda u, v, w=None: _cosine(_centred(u, w), _centred(v, w), w),
    "cosine": _cosine,
    "euclidean": lambda u, v, w=None: _root(_total((u - v) ** 2, w)),
    "jensenshannon": _jensen_shannon,
    "mahalanobis": lambda u, v, VI: _root(_total((u - v) @ fnp.asarray(VI) * (u - v))),
    "minkowski": minkowski,
    "seuclidean": lambda u, v, V: _root(_total((u - v) ** 2 / V)),
    "sqeuclidean": lambda u, v, w=None: _total((u - v) ** 2, w),
}


def _points(x: Any) -> ArrayLike:
    if (x := fnp.asarray(x, float)).ndim != 2:
        raise ShapeError(f"The points must be a 2-dimensional array, not one of shape {x.shape}.")
    return x


def _measured(metric: Any, u: ArrayLike, v: ArrayLike, points: Any, options: Any) -> ArrayLike:
    if callable(metric):
        u, v = fnp.broadcast_arrays(u, v)
        each = vmap(lambda u, v: fnp.asarray(result_of(metric, u, v, **options), float))
        return each(u.reshape(-1, u.shape[-1]), v.reshape(-1, u.shape[-1])).reshape(u.shape[:-1])
    if (name := metric.lower()) not in _METRICS:
        raise unsupported(f"The metric {metric!r}")
    if name == "seuclidean" and options.get("V") is None:
        options["V"] = fnp.var(fnp.vstack(points), 0, ddof=1)
    if name == "mahalanobis" and options.get("VI") is None:
        options["VI"] = fnp.linalg.inv(fnp.atleast_2d(fnp.cov(fnp.vstack(points).T)))
    return _METRICS[name](u, v, **options)


@replaces(distance.cdist)
def _cdist(
    XA: Any, XB: Any, metric: Any = "euclidean", out: None = None, **options: Any
) -> ArrayLike:
    a, b = _points(XA), _points(XB)
    if out is not None:
        raise unsupported("scipy.spatial.distance.cdist with `out`")
    if a.shape[1] != b.shape[1]:
        raise ShapeError("XA and XB must have the same number of columns (i.e. feature dimension.)")
    found = _measured(metric, a[:, None], b[None], [a, b], options)
    if a.shape != b.shape or metric == "sqeuclidean":
        return found
    # The distance from a point to itself is 0 wherever it moves, though the root has a cusp there.
    return fnp.where(np.eye(len(a), dtype=bool) & (found == 0), 0, found)


@replaces(distance.pdist)
def _pdist(X: Any, metric: Any = "euclidean", out: None = None, **options: Any) -> ArrayLike:
    if out is not None:
        raise unsupported("scipy.spatial.distance.pdist with `out`")
    first, second = np.triu_indices(len(x := _points(X)), 1)
    return _measured(metric, x[first], x[second], [x], options)


@replaces(distance.squareform)
def _squareform(X: Any, force: str = "no", checks: bool = True) -> ArrayLike:
    x = fnp.asarray(X)
    if force.lower() == ("tovector" if x.ndim == 1 else "tomatrix") or x.ndim not in (1, 2):
        raise ShapeError(f"squareform with force={force!r} cannot take the shape {x.shape}.")
    if x.ndim == 1:
        places = distance.squareform(np.arange(1, len(x) + 1))
        return fnp.concatenate([fnp.zeros(1, x.dtype), x])[places]
    if x.shape[0] != x.shape[1]:
        raise ShapeError("The matrix argument must be square.")
    if checks:
        is_valid = fnp.all(x == x.T) & fnp.all(fnp.diagonal(x) == 0)
        x = checked(x, is_valid, "A distance matrix must be symmetric, with a diagonal of zeros.")
    return x[np.triu_indices(len(x), 1)]
