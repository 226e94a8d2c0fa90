"""Random numbers as pure functions of a key, so that they can be compiled and batched.

A key is a plain array of two uint32. It gives the same samples in every release, and under every
transform. Use each key once, and get new ones from `split` or `fold_in`.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import DTypeLike

from fnad._threefry import UINT32, UINT64, counters, random_bits, threefry
from fnad.backends.placement import beside, device_of
from fnad.backends.registry import CPU
from fnad.core.errors import ArgumentError, DtypeError, InvalidValueError, ShapeError
from fnad.core.tracing import Tracer, context
from fnad.core.types import DType, Shape, Value, broadcast_shapes, is_float, real_dtype
from fnad.numpy.handles.convert import ArrayLike, read, wrap
from fnad.primitives import arithmetic, elementary, logic, reductions, shapes, slicing
from fnad.primitives.logic import cast
from fnad.primitives.special.normal import erfinv

__all__ = [
    "bernoulli",
    "categorical",
    "fold_in",
    "key",
    "normal",
    "permutation",
    "randint",
    "split",
    "uniform",
]

_ShapeLike = int | Sequence[int]
_LOW_WORD = 0xFFFFFFFF


def key(seed: ArrayLike) -> ArrayLike:
    """The key for an integer `seed` of up to 64 bits."""
    bits = cast(_integer(seed, "seed"), UINT64)
    return _result(_joined(cast(bits >> 32, UINT32), cast(bits, UINT32)))


def split(key: ArrayLike, num: _ShapeLike = 2) -> ArrayLike:
    """`num` new, independent keys, in an array of shape `(num, 2)`. `num` may also be a shape."""
    return _result(_split(_key(key), _shape(num)))


def fold_in(key: ArrayLike, data: ArrayLike) -> ArrayLike:
    """A new key for each 32-bit integer `data`, such as a step's number.

    It is `split(key, n)[data]` for any large enough `n`, so don't both split and fold one key.
    """
    data = _integer(data, "data")
    if data.dtype.itemsize > 4:
        message = "fold_in takes an integer of 32 bits, not {}. Fold in its halves one by one."
        data = _require(data, (data >= -(2**31)) & (data <= _LOW_WORD), message)
    return _result(_joined(*threefry(_key(key), 0, cast(data, UINT32))))


def uniform(
    key: ArrayLike,
    shape: _ShapeLike = (),
    dtype: DTypeLike | None = None,
    minval: ArrayLike = 0.0,
    maxval: ArrayLike = 1.0,
) -> ArrayLike:
    """Uniform samples from `minval` up to `maxval`, differentiable in both. The default is float64.

    As in NumPy, rounding can give `maxval` itself, though never with the default bounds.
    """
    dtype = _float_dtype(dtype, "uniform")
    unit = _unit(_key(key), _shape(shape), dtype)
    if type(minval) is type(maxval) is float and (minval, maxval) == (0, 1):
        return _result(unit)
    low, high = (cast(_real(bound, "A bound"), dtype) for bound in (minval, maxval))
    _require_fit(unit.shape, minval=low.shape, maxval=high.shape)
    return _result(_stretched(unit, low, arithmetic.subtract(high, low)))


def normal(key: ArrayLike, shape: _ShapeLike = (), dtype: DTypeLike | None = None) -> ArrayLike:
    """Standard normal samples, float64 by default. Complex ones have a total variance of 1."""
    key, shape = _key(key), _shape(shape)
    if dtype is not None and np.dtype(dtype).kind == "c":
        part = real_dtype(np.dtype(dtype))
        parts = [_half_variance_normal(half, shape, part) for half in _pair(key)]
        return _result(arithmetic.make_complex(*parts))
    dtype = _float_dtype(dtype, "normal")
    return _result(cast(math.sqrt(2) * _half_variance_normal(key, shape, dtype), dtype))


def bernoulli(key: ArrayLike, p: ArrayLike = 0.5, shape: _ShapeLike | None = None) -> ArrayLike:
    """Booleans that are True with probability `p`. The shape is that of `p` by default."""
    p = _real(p, "p")
    shape = p.shape if shape is None else _shape(shape)
    _require_fit(shape, p=p.shape)
    return _result(logic.less(_unit(_key(key), shape, p.dtype), p))


def randint(
    key: ArrayLike,
    shape: _ShapeLike,
    minval: ArrayLike,
    maxval: ArrayLike,
    dtype: DTypeLike | None = None,
) -> ArrayLike:
    """Uniform integers from `minval` up to but not including `maxval`, int64 by default."""
    shape, dtype = _shape(shape), np.dtype(np.int64 if dtype is None else dtype)
    if dtype.kind not in "iu":
        raise DtypeError(f"randint needs an integer dtype, not {dtype}. For floats, use uniform.")
    with np.errstate(over="ignore"):  # Unsigned arithmetic wraps around on purpose.
        low, last = _closed_range(minval, maxval, dtype)
        _require_fit(shape, minval=low.shape, maxval=last.shape)
        low, width = cast(low, UINT64), max(32, 8 * dtype.itemsize)
        span = arithmetic.subtract(cast(last, UINT64), low) + 1
        upper, lower = (random_bits(half, shape, width) for half in _pair(_key(key)))
        if width == 32:
            offset = arithmetic.remainder(cast(upper, UINT64) << 32 | cast(lower, UINT64), span)
        else:
            offset = _below(span, upper, lower)
        return _result(cast(arithmetic.add(offset, low), dtype))


def categorical(
    key: ArrayLike,
    logits: ArrayLike,
    axis: int = -1,
    shape: _ShapeLike | None = None,
    replace: bool = True,
) -> ArrayLike:
    """Indices into `axis` of `logits`, drawn with the probabilities `softmax(logits, axis)`.

    `shape` ends with the other axes of `logits`, and any axes before those hold repeated draws.
    Without `replace`, those draws all differ.
    """
    key, logits = _key(key), _real(logits, "logits")
    axis = normalize_axis_index(axis, logits.ndim)
    batch = logits.shape[:axis] + logits.shape[axis + 1 :]
    shape = batch if shape is None else _shape(shape)
    _require_fit(shape, logits=batch)
    lead, classes = len(shape) - len(batch), logits.shape[axis]
    count, axis = math.prod(shape[:lead]), lead + axis
    noise_shape = (*shape[:axis], classes, *shape[axis:])
    if replace:
        scores = arithmetic.add(_gumbel(key, noise_shape, logits.dtype), logits)
        return _result(reductions.argmax(scores, axis=axis))
    if count > classes:
        raise InvalidValueError(f"Cannot draw {count} of {classes} classes without replacement.")
    scores = arithmetic.add(_gumbel(key, noise_shape[lead:], logits.dtype), logits)
    ranked = np.argsort(_result(-shapes.move_axis(scores, axis - lead, 0)), axis=0, kind="stable")
    return ranked[:count].reshape(shape)[()]


def permutation(
    key: ArrayLike, x: ArrayLike, axis: int = 0, independent: bool = False
) -> ArrayLike:
    """A copy of `x` shuffled along `axis`, or for an integer, a shuffled `arange(x)`.

    With `independent`, each line along `axis` gets its own order.
    """
    key = _key(key)
    x = counters(_shape(x)).astype(np.int64) if np.ndim(x) == 0 else read(x)
    x = x if device_of(key) is CPU else beside(x, key)
    axis = normalize_axis_index(axis, x.ndim)
    shape = x.shape if independent else (x.shape[axis],)
    along, order = (axis if independent else 0), None
    # Sorting by 32 random bits leaves ties, which each further round makes rarer.
    for _ in range(max(1, math.ceil(3 * math.log(max(1, math.prod(shape)), _LOW_WORD)))):
        key, used = _pair(key)
        ranks = np.argsort(_result(random_bits(used, shape, 32)), axis=along, kind="stable")
        order = ranks if order is None else np.take_along_axis(order, ranks, along)
    assert order is not None
    return (np.take_along_axis if independent else np.take)(_result(x), order, axis)


def _result(value: Value) -> ArrayLike:
    if not context.trace.scope.is_plain:
        return wrap(value)
    return value if value.shape else value[()]


def _key(key: ArrayLike) -> Value:
    value = read(key)
    if value.shape != (2,) or value.dtype != UINT32:
        batched = value.shape[-1:] == (2,) and value.dtype == UINT32
        cure = "Use fnad.vmap for several keys." if batched else "Make one with fnad.random.key."
        raise ArgumentError(f"A key is a uint32[2], not {value.dtype}{list(value.shape)}. {cure}")
    return value


def _shape(shape: Any) -> Shape:
    sizes = tuple(map(operator.index, shape if np.iterable(shape) else (shape,)))
    if min(sizes, default=0) < 0:
        raise ShapeError(f"negative dimensions are not allowed: {sizes}")
    return sizes


def _float_dtype(dtype: DTypeLike | None, name: str) -> DType:
    dtype = np.dtype(dtype)
    if not is_float(dtype) or dtype.itemsize > 8:
        raise DtypeError(f"{name} needs a floating-point dtype of up to 64 bits, not {dtype}.")
    return dtype


def _integer(x: ArrayLike, name: str) -> Value:
    if type(x) is int and not -(2**63) <= x < 2**64:
        raise InvalidValueError(f"`{name}` must fit in 64 bits, which {x} does not.")
    value = read(x)
    if value.shape or value.dtype.kind not in "iu":
        found = f"{value.dtype}{list(value.shape)}"
        raise DtypeError(f"`{name}` must be one integer, not {found}. For several, use fnad.vmap.")
    return value


def _real(x: ArrayLike, name: str) -> Value:
    value = read(x)
    if value.dtype.kind == "c":
        raise DtypeError(f"{name} must be real, not {value.dtype}.")
    return value if is_float(value.dtype) else cast(value, np.dtype(float))


def _require(x: Value, holds: Value, message: str) -> Value:
    if not isinstance(holds, Tracer) and holds.all():
        return x
    return logic.require(x, holds, error="InvalidValueError", message=message)


def _require_fit(shape: Shape, **parameters: Shape) -> None:
    for name, own in parameters.items():
        if broadcast_shapes(shape, own) != shape:
            raise ShapeError(f"`shape` is {shape}, but `{name}` needs it to end with {own}.")


def _joined(first: Value, second: Value) -> Value:
    columns = [shapes.reshape(word, shape=(*word.shape, 1)) for word in (first, second)]
    return slicing.concatenate(*columns, axis=first.ndim)


def _split(key: Value, shape: Shape) -> Value:
    return _joined(*threefry(key, 0, counters(shape)))


def _pair(key: Value) -> list[Value]:
    keys = _split(key, (2,))
    return [shapes.reshaped(slicing.slice_along(keys, 0, slice(i, i + 1)), (2,)) for i in (0, 1)]


def _fraction_bits(dtype: DType) -> int:
    return int(np.finfo(dtype).nmant) if dtype.kind == "f" else 7  # bfloat16


def _unit(key: Value, shape: Shape, dtype: DType) -> Value:
    """Uniform on [0, 1): random bits as the fraction of a number in [1, 2), less one."""
    fraction, unsigned = _fraction_bits(dtype), np.dtype(f"uint{8 * dtype.itemsize}")
    width, one = 8 if fraction < 8 else 8 * dtype.itemsize, np.ones((), dtype)
    bits = cast(random_bits(key, shape, width), unsigned) >> (width - fraction)
    return logic.bitcast(bits | one.view(unsigned)[()], dtype=dtype) - one[()]


def _stretched(unit: Value, low: Value, length: Value) -> Value:
    return arithmetic.add(arithmetic.multiply(unit, length), low)


def _half_variance_normal(key: Value, shape: Shape, dtype: DType) -> Value:
    """The inverse error function of samples that lie evenly inside (-1, 1)."""
    low = 2.0 ** -(_fraction_bits(dtype) + 1) - 1
    unit = cast(_unit(key, shape, dtype), np.promote_types(dtype, np.float32))
    return erfinv(_stretched(unit, low, 2.0))


def _gumbel(key: Value, shape: Shape, dtype: DType) -> Value:
    dtype = np.promote_types(dtype, np.float32)  # Half precision would never draw a rare class.
    unit = arithmetic.maximum(_unit(key, shape, dtype), np.finfo(dtype).tiny)
    return -elementary.log(-elementary.log(unit))


def _closed_range(minval: ArrayLike, maxval: ArrayLike, dtype: DType) -> tuple[Value, Value]:
    """The least and the greatest result of `randint`."""
    limits = np.iinfo(dtype)

    def within_dtype(bound: ArrayLike, name: str, excess: int) -> Value:
        message = f"`{name}` of randint is {{}}, which is out of bounds for {dtype}."
        least, most = limits.min + excess, limits.max + excess
        if type(bound) is int:
            if not least <= bound <= most:
                raise InvalidValueError(message.format(bound))
            return dtype.type(bound - excess)
        bound = read(bound)
        if bound.dtype.kind not in "iu":
            raise DtypeError(f"`{name}` of randint must be an integer, not {bound.dtype}.")
        own = np.iinfo(bound.dtype)
        fits = (bound >= max(least, own.min)) & (bound <= min(most, own.max))
        bound = cast(_require(bound, fits, message), dtype)
        return bound - excess if excess else bound

    low, last = within_dtype(minval, "minval", 0), within_dtype(maxval, "maxval", 1)
    ordered = logic.less_equal(low, last)
    return _require(low, ordered, "`minval` of randint is {}, which is not below `maxval`."), last


def _below(span: Value, upper: Value, lower: Value) -> Value:
    """An integer below `span`, where 0 stands for 2**64, from 128 random bits."""
    narrow = span - 1 <= _LOW_WORD
    modulus = logic.where(narrow, span, 1)
    wraps = (0 - modulus) % modulus  # 2**64 % modulus
    reduced = [arithmetic.remainder(word, modulus) for word in (upper, lower)]
    remainder = arithmetic.remainder(_stretched(reduced[0], reduced[1], wraps), modulus)
    if not isinstance(narrow, Tracer) and narrow.all():
        return remainder
    # That remainder would overflow, so take the integer part of span * bits / 2**128.
    fraction = arithmetic.multiply(upper, span)
    carry = fraction + _high_product(lower, span) < fraction
    scaled = _high_product(upper, span) + cast(carry, UINT64)
    return logic.where(narrow, remainder, logic.where(span == 0, lower, scaled))


def _high_product(x: Value, y: Value) -> Value:
    """The upper half of the 128-bit product."""
    (x1, x0), (y1, y0) = ((word >> 32, word & _LOW_WORD) for word in (x, y))
    times = arithmetic.multiply
    middle = times(x1, y0) + (times(x0, y0) >> 32)
    return times(x1, y1) + (middle >> 32) + ((times(x0, y1) + (middle & _LOW_WORD)) >> 32)
