"""Direct solves with SuperLU. The solves of every derivative share the one factorisation."""

from __future__ import annotations

import warnings
import weakref
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import linalg

import fnad.numpy as fnp
from fnad.core.errors import InvalidValueError, ShapeError
from fnad.core.types import ArrayType
from fnad.numpy.handles.convert import ArrayLike
from fnad.numpy.handles.known import unsupported
from fnad.scipy._counterparts.sparse.entries import Entries
from fnad.transforms.custom.host import LastResult, on_host
from fnad.transforms.custom.implicit import LinearSystem, conjugated

_NAME = "scipy.sparse.linalg.splu"


@dataclass
class _Factorisation:
    """SuperLU's own object cannot be referred to weakly. None stands for a singular matrix."""

    lu: linalg.SuperLU | None


# A loop that solves with the same matrix in each step then keeps one factorisation, not one a step.
_IN_USE: weakref.WeakValueDictionary[Any, _Factorisation] = weakref.WeakValueDictionary()


class Factors:
    """Stands for a `SuperLU` object. If `is_strict`, a singular matrix raises, as in `splu`."""

    stands_for_data = True

    def __init__(
        self,
        entries: Entries,
        factorise: Any = linalg.splu,
        is_strict: bool = False,
        **options: Any,
    ) -> None:
        if entries.shape[0] != entries.shape[1]:
            raise ShapeError(f"can only factor square matrices, not one of shape {entries.shape}")
        dtype = np.result_type(entries.values.dtype, np.float32)
        self._pattern, self._values = entries.pattern, fnp.array(entries.values, dtype)
        self.shape, self._host = entries.shape, _OnHost(factorise, is_strict, options)

    def solve(self, rhs: ArrayLike, trans: str = "N") -> ArrayLike:
        """Solve with the matrix, its transpose ("T") or its adjoint ("H")."""
        rhs, dtype = fnp.asarray(rhs), self._values.dtype
        if rhs.ndim not in (1, 2) or len(rhs) != self.shape[0]:
            raise ShapeError(f"matrix - rhs dimension mismatch ({self.shape} - {rhs.shape})")
        system = LinearSystem(
            _NAME, lambda x, a: a @ x, self._host.inverse("N"), self._host.inverse("H")
        )
        entries = Entries(self._pattern, self._values)
        return solved(system, rhs.astype(dtype, casting="same_kind"), trans, entries)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise unsupported(f"The attribute `{name}` of a sparse factorisation")


def solved(system: LinearSystem, rhs: ArrayLike, trans: str, *args: Any) -> ArrayLike:
    if trans not in ("N", "T", "H"):
        raise InvalidValueError("trans must be N, T, or H")
    if trans == "T":
        return conjugated(system.adjoint().solve, rhs, *args)
    return (system if trans == "N" else system.adjoint()).solve(rhs, *args)


class _OnHost:
    """It holds nothing traced, as compiled code keeps it."""

    def __init__(self, factorise: Any, is_strict: bool, options: dict[str, Any]) -> None:
        self._factorise, self._is_strict, self._options = factorise, is_strict, options
        self._last = LastResult()

    def _factorised(self, entries: Entries) -> _Factorisation:
        matrix = entries.as_scipys().tocsc(copy=True)
        matrix.eliminate_zeros()
        arrays = (x.tobytes() for x in (matrix.data, matrix.indices, matrix.indptr))
        key = self._factorise, repr(self._options), matrix.dtype, *arrays
        if (found := _IN_USE.get(key)) is None:
            try:
                found = _IN_USE[key] = _Factorisation(self._factorise(matrix, **self._options))
            except RuntimeError:
                if self._is_strict:
                    raise
                warnings.warn("Matrix is exactly singular", linalg.MatrixRankWarning, 2)
                found = _Factorisation(None)
        return found

    def inverse(self, trans: str) -> Any:
        def run(b: Any, entries: Entries) -> Any:
            lu = self._last(lambda: self._factorised(entries), entries).lu
            return np.full_like(b, np.nan) if lu is None else lu.solve(b, trans)

        return lambda b, entries: on_host(_NAME, run, ArrayType(b.shape, b.dtype), b, entries)
