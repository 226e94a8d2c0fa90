"""Ufuncs on traced arrays: promotion, keywords, and the way to their methods."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fnad.core.errors import DtypeError
from fnad.core.lengths import RunTimeShape
from fnad.core.libraries import load_implementations
from fnad.core.primitive import Primitive
from fnad.core.tracing import EVAL, Tracer, context
from fnad.core.types import PYTHON_SCALARS, is_inexact
from fnad.numpy.handles import layout
from fnad.numpy.handles.array import SCALAR, WEAK, Array
from fnad.numpy.handles.convert import (
    ArrayLike,
    Wrapped,
    adopting,
    apply,
    as_array,
    is_traced,
    needs_primitives,
    order_of,
    promotion_kind,
    read,
    wrap,
)
from fnad.numpy.handles.dispatch import (
    Function,
    as_mask,
    blame_run_time_lengths,
    call_numpy,
    deliver,
    qualified_name,
)
from fnad.numpy.handles.foreign import (
    first_with_own_meaning,
    has_own_meaning,
    labelling_of,
    without_labels,
)
from fnad.numpy.handles.known import unsupported
from fnad.numpy.handles.stretching import stretched_together
from fnad.primitives import arithmetic, elementary, logic
from fnad.primitives.elementwise import UFUNC_PRIMITIVES

# Ufuncs that are composed of others, as functions of their inputs alone.
COMPOSED_UFUNCS: dict[np.ufunc, Callable[..., Any]] = {}
# By name, `method(ufunc, *inputs, **kwargs)` for `reduce`, `accumulate`, `outer` and so on.
UFUNC_METHODS: dict[str, Callable[..., Any]] = {}

# The ufuncs that are simply their primitive. The indirect ones have special cases to check first.
_INDIRECT = (np.absolute, np.power, np.sign, np.square)
DIRECT_UFUNCS = {u: p for u, p in UFUNC_PRIMITIVES.items() if u not in _INDIRECT}


def implements_ufunc(*ufuncs: Any) -> Callable[[Function], Function]:
    """Register a function of array-likes as what `ufuncs` do. Keywords are handled for it."""

    def register(function: Function) -> Function:
        COMPOSED_UFUNCS.update(dict.fromkeys(ufuncs, function))
        return function

    return register


def elementwise(primitive: Primitive, *operands: ArrayLike, **params: Any) -> Wrapped:
    """Apply an elementwise primitive with NumPy's promotion and layout."""
    values = []
    traced = unusual = False
    for x in operands:
        if type(x) in PYTHON_SCALARS:
            values.append(x)
            continue
        if isinstance(x, Array):
            value = x._read()
            unusual = unusual or x._kind is WEAK or x._order is not None
        else:
            value = read(x)
            unusual = unusual or order_of(x) is not None
        traced = traced or isinstance(value, Tracer)
        values.append(value)
    trace = context.trace if traced else EVAL
    if unusual:
        assert primitive.signature
        kinds = list(map(promotion_kind, operands))
        values = list(map(adopting, values, kinds, primitive.signature(*kinds)))
        if any(type(getattr(value, "shape", ())) is RunTimeShape for value in values):
            values = stretched_together(values)
    value = trace.apply(primitive, values, params)
    if unusual:
        layouts = [(getattr(v, "shape", ()), order_of(x)) for v, x in zip(values, operands)]
        return wrap(value, layout.elementwise_order(value.shape, layouts))
    if value.shape:
        return Array(value)
    return Array(value, SCALAR) if isinstance(value, Tracer) else wrap(value)


def of_handle(primitive: Primitive, x: Array) -> Wrapped:
    """`elementwise` for one handle, straight to the trace if it has the usual kind and layout."""
    if x._kind is WEAK or x._order is not None or not isinstance(value := x._read(), Tracer):
        return elementwise(primitive, x)
    result = context.trace.apply(primitive, (value,), {})
    return Array(result) if result.shape else wrap(result)


def cast(x: ArrayLike, dtype: Any) -> Wrapped:
    """`x` in `dtype`. It may be `x` itself, so the result is not for writing to."""
    array = x if isinstance(x, Array) else as_array(x)
    if array.dtype == dtype and array._kind is not WEAK:
        return array
    result = apply(logic.cast, array, dtype=np.dtype(dtype))
    if isinstance(result, Array):
        result._order = array._order
    return result


def promote(*operands: ArrayLike) -> list[ArrayLike]:
    """The operands in their common dtype, Python numbers being weak."""
    arrays = [x if hasattr(x, "dtype") or np.isscalar(x) else as_array(x) for x in operands]
    dtype = logic.common_dtype(*map(promotion_kind, arrays))
    return [np.array(x, dtype)[()] if type(x) in PYTHON_SCALARS else cast(x, dtype) for x in arrays]


@implements_ufunc(np.absolute)
def absolute(x: ArrayLike) -> ArrayLike:
    result = elementwise(arithmetic.absolute, x)
    if is_traced(result) and is_inexact(result.dtype) and not context.trace.scope.tracks_arrays:
        result._magnitude_of = read(x)
    return result


@implements_ufunc(np.square)
def square(x: ArrayLike) -> ArrayLike:
    """`abs(z) ** 2` is taken in one step, as it is smooth at zero where `abs` is not."""
    if not isinstance(x, Array):
        return elementwise(arithmetic.square, x)
    if x._magnitude_of is None or x._version or context.trace.scope.tracks_arrays:
        return of_handle(arithmetic.square, x)
    z = x._magnitude_of
    return wrap((arithmetic.abs_squared if z.dtype.kind == "c" else arithmetic.square)(z), x._order)


@implements_ufunc(np.power)
def power(x: ArrayLike, y: ArrayLike) -> ArrayLike:
    if type(y) in (int, float) and y == 2 and getattr(x, "_magnitude_of", None) is not None:
        return square(x)
    if logic.common_dtype(promotion_kind(x), promotion_kind(y)).kind == "i":
        x, y = promote(x, y)
        message = "Integers to negative integer powers are not allowed. Make the base a float."
        y = elementwise(logic.require, y, y >= 0, error="InvalidValueError", message=message)
    return elementwise(elementary.power, x, y)


def call_ufunc(ufunc: np.ufunc, method: str, inputs: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Do what a ufunc or one of its methods does, on inputs that may be traced."""
    if context.trace.scope.is_plain:
        return call_numpy(getattr(ufunc, method), inputs, kwargs)
    if any(map(has_own_meaning, map(type, inputs))):
        return _call_on_foreign(ufunc, method, inputs, kwargs)
    if kwargs and kwargs.get("out") is ...:  # It asks for arrays in the place of scalars.
        found = call_ufunc(ufunc, method, inputs, {k: v for k, v in kwargs.items() if k != "out"})
        return tuple(x[...] for x in found) if type(found) is tuple else found[...]
    if method == "__call__":
        if not kwargs and len(inputs) == ufunc.nin and (primitive := DIRECT_UFUNCS.get(ufunc)):
            if len(inputs) == 1 and isinstance(inputs[0], Array):
                return of_handle(primitive, inputs[0])
            return elementwise(primitive, *inputs)
        if len(inputs) > ufunc.nin:
            inputs, kwargs = inputs[: ufunc.nin], {"out": tuple(inputs[ufunc.nin :]), **kwargs}
    if not needs_primitives((*inputs, *kwargs.values())):
        return _call_on_known(ufunc, method, inputs, kwargs)
    load_implementations()
    try:
        return _call_on_traced(ufunc, method, inputs, kwargs)
    except TypeError as error:
        blame_run_time_lengths(error, ufunc, inputs, kwargs)
        raise


def _call_on_foreign(ufunc: np.ufunc, method: str, inputs: Any, kwargs: dict[str, Any]) -> Any:
    foreign = first_with_own_meaning(inputs)
    if not is_traced([inputs, list(kwargs.values())]):
        return call_numpy(getattr(ufunc, method), inputs, kwargs)
    if labelling := labelling_of(type(foreign)):
        if ufunc is np.matmul:
            return inputs[0] @ inputs[1]
        if method == "__call__" and not ufunc.signature and "out" not in kwargs:
            return labelling.elementwise(functools.partial(ufunc, **kwargs), inputs)
        if method == "__call__" and labelling_of(type(kwargs.get("out"))) is None:
            return call_ufunc(ufunc, method, without_labels(tuple(inputs)), kwargs)
    else:
        found = type(foreign).__array_ufunc__(foreign, ufunc, method, *inputs, **kwargs)
        if found is not NotImplemented:
            return found
    name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
    raise unsupported(f"This call of {name} with a {type(foreign).__name__}")


def _call_on_traced(ufunc: np.ufunc, method: str, inputs: Any, kwargs: dict[str, Any]) -> Any:
    if method == "__call__":
        if not kwargs and len(inputs) == ufunc.nin:
            return _implementation(ufunc)(*inputs)
        return _call_with_keywords(ufunc, inputs, **kwargs)
    if method not in UFUNC_METHODS:
        raise unsupported(f"{qualified_name(ufunc)}.{method}")
    return UFUNC_METHODS[method](ufunc, *inputs, **kwargs)


def _call_on_known(ufunc: np.ufunc, method: str, inputs: Any, kwargs: dict[str, Any]) -> Any:
    out = kwargs.get("out")
    targets = inputs[:1] if method == "at" else out if type(out) is tuple else (out,)
    for target in targets:
        if isinstance(target, Array):
            target._check_writable(False)
    pure = all(target is None for target in targets)
    result = call_numpy(getattr(ufunc, method), inputs, kwargs, pure=pure)
    if pure or method == "at":
        return result
    if len(targets) == 1:
        return targets[0]
    return tuple(new if target is None else target for new, target in zip(result, targets))


def _implementation(ufunc: np.ufunc) -> Callable[..., Any]:
    if ufunc not in COMPOSED_UFUNCS and getattr(np, ufunc.__name__, None) is not ufunc:
        load_implementations("special")  # The ufunc is not NumPy's, so it may be SciPy's.
    if ufunc in COMPOSED_UFUNCS:
        return COMPOSED_UFUNCS[ufunc]
    if ufunc not in UFUNC_PRIMITIVES:
        raise unsupported(f"The ufunc {ufunc.__name__}")
    return lambda *inputs: elementwise(UFUNC_PRIMITIVES[ufunc], *inputs)


def _call_with_keywords(
    ufunc: np.ufunc,
    inputs: Sequence[Any],
    *,
    out: Any = None,
    where: Any = True,
    dtype: Any = None,
    casting: Any = "same_kind",
    order: str = "K",
    subok: bool = True,
    signature: Any = None,
    **others: Any,
) -> Any:
    core_axes = ("axes", "axis", "keepdims") if ufunc.signature else ()
    placement = {name: others.pop(name) for name in core_axes if name in others}
    if others:
        raise unsupported(f"The keyword `{next(iter(others))}` of {ufunc.__name__}")
    if len(inputs) != ufunc.nin:
        raise DtypeError(f"{ufunc.__name__}() takes {ufunc.nin} inputs, not {len(inputs)}")
    if dtype is not None or signature is not None or casting != "same_kind":
        # No Python number may adapt under "equiv", and `resolve_dtypes` crashes if given one.
        strong = PYTHON_SCALARS if casting == "equiv" else (bool,)
        kinds = [
            np.dtype(kind) if isinstance(kind, type) and kind in strong else kind
            for kind in map(promotion_kind, inputs)
        ]
        wanted = (None,) * ufunc.nin + (None if dtype is None else np.dtype(dtype),) * ufunc.nout
        loop = ufunc.resolve_dtypes(
            (*kinds, *[None] * ufunc.nout), signature=signature or wanted, casting=casting
        )
        inputs = list(map(cast, inputs, loop))
    # NumPy does not compute what `where` leaves out, so that raises no warning.
    with np.errstate(all=None if where is True else "ignore"):
        result = _implementation(ufunc)(*inputs, **placement)
    results = result if ufunc.nout > 1 else (result,)
    if order != "K":
        results = [np.copy(r, order) if r.ndim > 1 else r for r in results]  # type: ignore[call-overload]
    outs = out if isinstance(out, tuple) else (out,) * ufunc.nout
    if where is not True:  # NumPy leaves the other elements of a new array undefined.
        results = [
            np.where(as_mask(where), r, r.dtype.type(0)) if o is None else r
            for r, o in zip(results, outs)
        ]
    results = [
        r if o is None else deliver(r, o, casting=casting, where=where)
        for r, o in zip(results, outs)
    ]
    return tuple(results) if ufunc.nout > 1 else results[0]
