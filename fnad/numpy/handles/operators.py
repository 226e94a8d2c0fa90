"""Python's operators on handles, including those that stand for Python numbers."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fnad.core.lengths import may_equal
from fnad.core.tracing import Tracer, context
from fnad.core.types import PYTHON_SCALARS, is_inexact
from fnad.numpy.handles.array import ARRAY, WEAK, Array
from fnad.numpy.handles.convert import (
    ArrayLike,
    handle,
    is_traced,
    kind_of,
    promotion_kind,
    wrap,
)
from fnad.numpy.handles.dispatch import deliver
from fnad.numpy.handles.foreign import has_own_meaning, labelling_of, without_labels
from fnad.numpy.handles.known import expose
from fnad.numpy.handles.plain import refuse_sparse_on_device
from fnad.numpy.handles.python_errors import with_pythons_errors
from fnad.numpy.handles.selected import is_fused, on_wholes
from fnad.numpy.handles.ufuncs import (
    DIRECT_UFUNCS,
    call_ufunc,
    cast,
    elementwise,
    of_handle,
    power,
    square,
)
from fnad.primitives import arithmetic, logic, operators
from fnad.primitives.contraction import MATMUL_SPECS, contract


def python_number(x: ArrayLike) -> Any:
    """A scalar as the Python number that it would be, which takes another operand's dtype."""
    if x.shape:
        return x
    if not is_traced(x):
        return x.item()
    if x.dtype != np.uint64:  # A cast of that to int64 could wrap round.
        x = cast(x, type(x.dtype.type().item()))
    number = handle(x._read(), WEAK)
    number._magnitude_of = x._magnitude_of
    return number


def python_integer(whole: ArrayLike) -> Any:
    """A whole number of any dtype as the Python integer that it would be."""
    if is_inexact(whole.dtype):
        message = (
            "{} does not fit an integer of 64 bits. Keep it a float: use np.floor or np.round."
        )
        params = {"error": "IntegerOverflowError", "message": message}
        fits = abs(cast(whole, float)) < 2.0**63
        whole = cast(elementwise(logic.require, whole, fits, **params), int)
    return python_number(whole)


def _power(x: ArrayLike, y: ArrayLike) -> ArrayLike:
    """`**`, which NumPy computes by a square or a root where it can."""
    if type(y) in (int, float) and y in (2, 0.5) and is_inexact(x.dtype):
        return square(x) if y == 2 else of_handle(arithmetic.sqrt, x)
    if type(y) is int and y == 2 and kind_of(x) is ARRAY and x.dtype.kind == "b":
        return cast(np.square(x), (np.ones(1, bool) ** 2).dtype)  # It varies with NumPy's version.
    if type(y) is int and y < 0 and kind_of(x) is WEAK:
        y = float(y)
    return power(x, y)


def _matmul(x: ArrayLike, y: ArrayLike) -> ArrayLike:
    if isinstance(x, Array) and isinstance(y, Array):
        a, b = x._read(), y._read()
        spec = MATMUL_SPECS.get((len(a.shape), len(b.shape)))
        is_usual = spec and a.dtype is b.dtype and may_equal(a.shape[-1], b.shape[0])
        if is_usual and (isinstance(a, Tracer) or isinstance(b, Tracer)):
            product = context.trace.apply(contract, (a, b), {"spec": spec})
            return Array(product) if product.shape else wrap(product)
    return call_ufunc(np.matmul, "__call__", (x, y), {})


def _on_python_numbers(operation: Callable[..., Any], *operands: Any, name: str = "") -> Any:
    """An operator on weak handles, by Python's rules: True + True is 2, and the result is weak."""
    if name in ("add", "sub", "mul", "pow", "floordiv", "mod") or operation is np.negative:
        operands = tuple(cast(x, int) if promotion_kind(x) is bool else x for x in operands)
    return python_number(with_pythons_errors(name, operation, operands))


_BINARY: dict[str, Callable[..., Any]] = {
    **{name: partial(elementwise, p) for name, p in operators.BINARY.items()},
    **{name: partial(elementwise, p) for name, p in operators.COMPARISONS.items()},
    "pow": _power,
    "matmul": _matmul,
    "divmod": np.divmod,
}


def binary(name: str, x: Array, other: Any, reflected: bool) -> Any:
    """`x + other` for the name "add", and so on, or `other + x` if it is `reflected`."""
    if type(other) is Array and name == "matmul" and not context.trace.scope.is_plain:
        return _matmul(other, x) if reflected else _matmul(x, other)
    if name != "matmul" and (is_fused(x) or is_fused(other)):
        fused = on_wholes(lambda a, b: _apply(name, a, b, reflected), (x, other))
        if fused is not None:
            return fused
    if type(other) is not Array and type(other) not in PYTHON_SCALARS:
        if (other is None or type(other) is str) and name in ("eq", "ne") and x.shape:
            flags = np.full(x.shape, name == "ne")
            return flags if context.trace.scope.is_plain else wrap(flags)
        if other is None or type(other) is str:
            return NotImplemented
        if has_own_meaning(type(other)):
            return _with_foreign(name, x, other, reflected)
        # As NumPy does, defer to an object that opts out of ufuncs, or that has only a priority.
        defers = None if getattr(other, "__array_priority__", 0) > 0 else True
        if getattr(type(other), "__array_ufunc__", defers) is None:
            refuse_sparse_on_device(other)
            return NotImplemented
    if context.trace.scope.is_plain:
        on_plain = getattr(operator, f"__{name}__", divmod)
        return on_plain(other, expose(x)) if reflected else on_plain(expose(x), other)
    left, right = (other, x) if reflected else (x, other)
    if x._kind is WEAK and kind_of(other) is WEAK:
        if name == "divmod":
            return left // right, left % right
        return _on_python_numbers(_BINARY[name], left, right, name=name)
    return _BINARY[name](left, right)


def _with_foreign(name: str, x: Array, other: Any, reflected: bool) -> Any:
    labelling = labelling_of(type(other))
    if labelling is None:
        return NotImplemented
    if name == "matmul":
        method = getattr(type(other), "__matmul__" if reflected else "__rmatmul__")
        return labelling.call(method, (other, x), {})
    operation = getattr(operator, f"__{name}__", divmod)
    return labelling.elementwise(operation, (other, x) if reflected else (x, other))


def _apply(name: str, x: Any, other: Any, reflected: bool) -> Any:
    """`binary`, where either operand may be the handle."""
    return (
        binary(name, x, other, reflected)
        if isinstance(x, Array)
        else binary(name, other, x, not reflected)
    )


def in_place(method: Callable[[Array, Any], Any], x: Array, other: Any) -> Any:
    """`x += other` if `method` is `Array.__add__`, and so on. Only an array is written to."""
    if is_fused(x) and (fused := on_wholes(partial(in_place, method), (x, other))) is not None:
        return fused
    result = method(x, without_labels(other) if x._kind is ARRAY else other)
    return deliver(result, x) if x._kind is ARRAY and result is not NotImplemented else result


def unary(ufunc: np.ufunc, x: Array) -> Any:
    """`-x` if `ufunc` is `np.negative`, and so on."""
    if is_fused(x):
        return on_wholes(partial(unary, ufunc), (x,))
    if x._kind is WEAK:
        return _on_python_numbers(ufunc, x)
    if not context.trace.scope.is_plain and (primitive := DIRECT_UFUNCS.get(ufunc)):
        return of_handle(primitive, x)
    return call_ufunc(ufunc, "__call__", (x,), {})
