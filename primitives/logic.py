"""Comparisons, boolean and bitwise operations, selection and casts."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from fnad.core import errors
from fnad.core.casting import convert
from fnad.core.primitive import Cotangent, Primitive, Rule
from fnad.core.traits import CHEAP, COSTLY
from fnad.core.types import (
    BOOL,
    PYTHON_SCALARS,
    ArrayType,
    DType,
    Operand,
    RealArray,
    Value,
    native,
)
from fnad.primitives import affine_rules
from fnad.primitives.elementwise import elementwise, signature_of, ufunc


def _comparison(function: np.ufunc, affine: Rule, switch: Rule | None = operator.sub) -> Primitive:
    promote = signature_of(function)

    def signature(*kinds: Any) -> tuple[DType, ...]:
        # NumPy compares a Python integer by value, even one outside the other operand's range.
        # Two of them it would compare as objects.
        if promote(*kinds)[0].kind in "iuO":
            kinds = tuple(np.dtype(int) if kind is int else kind for kind in kinds)
        return promote(*kinds)

    return ufunc(function, signature=signature, affine=affine, cost=CHEAP, switch=switch)


equal = _comparison(np.equal, affine_rules.equal, None)
not_equal = _comparison(np.not_equal, affine_rules.not_equal, None)
less = _comparison(np.less, affine_rules.less)
less_equal = _comparison(np.less_equal, lambda a, b: affine_rules.less(a, b + 1))
greater = _comparison(np.greater, lambda a, b: affine_rules.less(b, a))
greater_equal = _comparison(np.greater_equal, lambda a, b: affine_rules.less(b, a + 1))

isnan = ufunc(np.isnan, cost=CHEAP)
isinf = ufunc(np.isinf, cost=CHEAP)
isfinite = ufunc(np.isfinite, cost=CHEAP)
signbit = ufunc(np.signbit, cost=CHEAP, switch=lambda x: x)

bitwise_and = ufunc(np.bitwise_and, affine=affine_rules.both, cost=CHEAP)
bitwise_or = ufunc(np.bitwise_or, cost=CHEAP)
bitwise_xor = ufunc(np.bitwise_xor, cost=CHEAP)
invert = ufunc(np.invert, cost=CHEAP)
left_shift = ufunc(np.left_shift, cost=CHEAP)
right_shift = ufunc(np.right_shift, cost=CHEAP)


def common_dtype(*kinds: Any) -> DType:
    """NumPy's promotion of dtypes and Python scalar types, the latter being weak."""
    return np.result_type(*[kind() if isinstance(kind, type) else kind for kind in kinds])


def _where_signature(_: Any, *choices: Any) -> tuple[DType, ...]:
    dtype = common_dtype(*choices)
    return BOOL, dtype, dtype, dtype


def _where_vjp(
    g: Value, needs: Sequence[bool], _: Any, condition: Value, *__: Any
) -> list[Cotangent]:
    of_first = where(condition, g, 0) if needs[1] else None
    return [None, of_first, where(condition, 0, g) if needs[2] else None]


where: Primitive = elementwise(
    "where",
    lambda xp, condition, x, y: xp.where(condition, x, y),
    _where_signature,
    vjp=_where_vjp,
    jvp=lambda ts, out, condition, *_: where(condition, *[0 if t is None else t for t in ts[1:]]),
    affine=affine_rules.choice,
    linear=True,
    cost=CHEAP,
    moves=slice(1, 3),
)


def cast(x: Operand, dtype: DType) -> Value:
    """`x`, which may be a Python scalar, as `dtype`. Complex to real takes the real part."""
    if type(x) in PYTHON_SCALARS:
        return np.array(x, dtype)[()]
    array: Value = x  # type: ignore[assignment]  # mypy cannot follow the test above.
    if array.dtype == dtype or array.dtype == (dtype := native(dtype)):
        return array
    return convert(array, dtype=dtype)


def _bitcast_type(x: ArrayType, *, dtype: DType) -> ArrayType:
    if x.dtype.itemsize != dtype.itemsize:
        raise errors.DtypeError(f"cannot view {x.dtype} as {dtype}, which has another size")
    return ArrayType(x.shape, dtype)


bitcast: Primitive = Primitive(
    "bitcast",
    forward=lambda xp, x, *, dtype: x.view(dtype),
    infer=_bitcast_type,
    batch=lambda _, x, *, dtype: bitcast(x, dtype=dtype),
    takes_run_time_lengths=True,
    cost=CHEAP,
)


def failure(error: str, message: str, witness: object) -> errors.FnadError:
    """The exception that `require` raises."""
    kind = getattr(errors, error, None)
    if not (isinstance(kind, type) and issubclass(kind, errors.FnadError)):
        kind = errors.InvalidValueError
    return kind(message.replace("{}", str(witness)))


def _require_forward(
    xp: Any, x: RealArray, holds: RealArray, *, error: str, message: str
) -> RealArray:
    x, holds = xp.broadcast_arrays(x, holds)
    if not holds.all():
        raise failure(error, message, x[~holds][0])
    return x.copy()


# `x`, unless `holds` is false somewhere: then it raises the class of `fnad.core.errors` named by
# `error`, with an offending element of `x` in place of "{}" in `message`.
require: Primitive = elementwise(
    "require",
    _require_forward,
    lambda x, _: (np.dtype(x), BOOL, np.dtype(x)),
    lambda g, *_: g,
    None,
    affine=lambda x, holds, **_: x if holds.constant else None,
    linear=True,
    safe_operands=lambda choose, x, holds, **_: (x, choose(holds, True)),
    cost=COSTLY,
)
