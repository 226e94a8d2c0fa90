"""`Rotation`. From version 1.17 on, SciPy has each of its compiled routines in Python too."""

from __future__ import annotations

import functools
import importlib.util
import math
from typing import Any

from scipy.spatial.transform import Rotation

import fnad.numpy as fnp
from fnad import lax
from fnad.numpy.handles.convert import ArrayLike
from fnad.primitives.special.scipy_ufuncs import polynomial
from fnad.scipy._counterparts.registry import checked, replaces
from fnad.transforms.frontend.runtime.calls import invoke

_SMALL = 1e-3
# Enough for a matrix of any condition that doubles can hold.
_POLAR_STEPS = 12


def _from_rotvec(rotvec: ArrayLike, degrees: bool = False) -> ArrayLike:
    """In the square of the angle, for the sake of derivatives at the identity, where fits begin."""
    if (rotvec := fnp.deg2rad(rotvec) if degrees else fnp.asarray(rotvec)).shape[-1] != 3:
        raise ValueError(f"Expected `rotvec` to have shape (..., 3), got {rotvec.shape}")
    squared = fnp.sum(rotvec * rotvec, -1, keepdims=True) / 4
    half = fnp.sqrt(fnp.where(squared < _SMALL, 1, squared))

    def series(first: int) -> ArrayLike:
        return polynomial(-squared, [1 / math.factorial(2 * k + first) for k in range(5)])

    scale = fnp.where(squared < _SMALL, series(1), fnp.sin(half) / half) / 2
    return fnp.concatenate(
        [scale * rotvec, fnp.where(squared < _SMALL, series(0), fnp.cos(half))], -1
    )


def _as_rotvec(quat: ArrayLike, degrees: bool = False) -> ArrayLike:
    quat = fnp.where(quat[..., 3:] < 0, -quat, quat)
    axis, w = quat[..., :3], quat[..., 3:]
    squared = fnp.sum(axis * axis, -1, keepdims=True)
    is_small = squared < _SMALL
    sine, cosine = fnp.sqrt(fnp.where(is_small, 1, squared)), fnp.where(is_small, w, 1)
    coefficients = [1 / (2 * k + 1) for k in range(6)]
    series: ArrayLike = polynomial(-squared / cosine**2, coefficients) / cosine
    rotvec = 2 * axis * fnp.where(is_small, series, fnp.arctan2(sine, w) / sine)
    return fnp.rad2deg(rotvec) if degrees else rotvec


def _from_matrix(matrix: ArrayLike, assume_valid: bool = False) -> ArrayLike:
    """Newton's method finds the nearest rotation. SciPy's SVD has no derivative at a rotation."""

    def cofactors(m: ArrayLike) -> ArrayLike:
        return fnp.cross(fnp.roll(m, -1, -2), fnp.roll(m, -2, -2))

    def determinant(m: ArrayLike) -> ArrayLike:
        return fnp.sum(m[..., :1, :] * cofactors(m)[..., :1, :], -1, keepdims=True)

    def nearer(_: int, m: ArrayLike) -> ArrayLike:
        m = m / fnp.cbrt(determinant(m))
        return (m + cofactors(m)) / 2

    if not assume_valid:
        problem = (
            "Non-positive determinant (left-handed or null coordinate frame) in rotation matrix"
        )
        matrix = checked(matrix, fnp.all(determinant(fnp.asarray(matrix)) > 0), problem)
        matrix = lax.fori_loop(0, _POLAR_STEPS, nearer, matrix)
    return invoke(_python._from_matrix_orthogonal, matrix)


_PACKAGE = Rotation.__module__.rpartition(".")[0]
if importlib.util.find_spec(f"{_PACKAGE}._rotation_xp"):
    _compiled, _python = (
        importlib.import_module(f"{_PACKAGE}._rotation_{kind}") for kind in ("cy", "xp")
    )
    _ours: dict[str, Any] = {
        "from_matrix": _from_matrix,
        "from_rotvec": _from_rotvec,
        "as_rotvec": _as_rotvec,
    }
    for _name, _function in vars(_python).items():
        if getattr(_function, "__module__", None) == _python.__name__ and _name in vars(_compiled):
            replaces(vars(_compiled)[_name], by_name=False)(functools.partial(invoke, _function))
    for _name, _function in _ours.items():
        replaces(vars(_python)[_name], by_name=False)(_function)
