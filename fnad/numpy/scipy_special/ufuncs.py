"""SciPy's special ufuncs on traced arrays. Importing this imports SciPy."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fnad.core.primitive import Primitive
from fnad.core.types import PYTHON_SCALARS, Value
from fnad.numpy.handles import layout
from fnad.numpy.handles.convert import (
    ArrayLike,
    apply,
    as_array,
    order_of,
    promotion_kind,
    read,
    wrap,
)
from fnad.numpy.handles.ufuncs import COMPOSED_UFUNCS, cast
from fnad.numpy.scipy_special.distributions import FORMULAS
from fnad.primitives import logic
from fnad.primitives.arithmetic import cbrt, rint, square, trunc
from fnad.primitives.elementary import exp, exp2, expit, expm1, log1p, logaddexp, power, sin
from fnad.primitives.elementwise import signature_of
from fnad.primitives.logic import where
from fnad.primitives.special.bessel import kv, yv
from fnad.primitives.special.entropy import any_log1p
from fnad.primitives.special.incomplete import gammainc, gammaincc, gammainccinv
from fnad.primitives.special.normal import normal_cdf
from fnad.primitives.special.scipy_ufuncs import ORIGINS, patched, polynomial, scipy_ufunc, widened

_LOG1P_RATIO_SERIES = [(-1) ** k / (k + 1) for k in range(17)]


def _register(name: str, *results: Callable[..., Value], widen: bool = False) -> None:
    """Give each result of SciPy's ufunc as a function of values, which SciPy's rules promote.

    With `widen` they work in double precision, as SciPy does.
    """
    ufunc = scipy_ufunc(name)
    signature = signature_of(ufunc)

    def call(*inputs: ArrayLike) -> Any:
        inputs = tuple(
            x if type(x) in PYTHON_SCALARS or np.isscalar(x) else as_array(x) for x in inputs
        )
        *dtypes, dtype = signature(*map(promotion_kind, inputs))
        operands = [
            np.array(x, d) if type(x) in PYTHON_SCALARS else cast(x, d)
            for x, d in zip(inputs, dtypes)
        ]
        if widen:
            operands = [cast(x, widened(x.dtype)) for x in operands]
        with np.errstate(all="ignore"):  # SciPy's functions do not warn.
            values = [read(cast(apply(result, *operands), dtype)) for result in results]
        layouts = [(read(x).shape, order_of(x)) for x in operands]
        order = layout.elementwise_order(values[0].shape, layouts)
        arrays = tuple(wrap(value, order) for value in values)
        return arrays if ufunc.nout > 1 else arrays[0]

    COMPOSED_UFUNCS[ufunc] = call


def _huber(delta: Value, r: Value) -> Value:
    loss = where(abs(r) <= delta, 0.5 * r * r, delta * (abs(r) - 0.5 * delta))
    return where(delta < 0, math.inf, loss)


def _log_of_inverse_boxcox(y: Value, exponent: Value) -> Value:
    """log1p(exponent * y) / exponent, which is smooth through exponent = 0."""
    scaled = where((exponent == 0) & logic.isinf(y), 0, exponent * y)
    series = lambda: y * polynomial(scaled, _LOG1P_RATIO_SERIES)
    return patched(log1p(scaled) / exponent, abs(scaled) < 0.1, series)


def _count(k: Value) -> Value:
    """One more than the whole part of a number of events."""
    return where(k < 0, math.nan, trunc(k) + 1)


_COMPOSED: dict[str, Callable[..., Value]] = {
    **FORMULAS,
    "chdtr": lambda v, x: gammainc(0.5 * v, 0.5 * x),
    "chdtrc": lambda v, x: gammaincc(0.5 * v, 0.5 * x),
    "chdtri": lambda v, p: 2 * gammainccinv(0.5 * v, p),
    "cosm1": lambda x: -2 * square(sin(0.5 * x)),
    "exp10": lambda x: power(10, x),
    "gdtr": lambda rate, shape, x: gammainc(shape, rate * x),
    "gdtrc": lambda rate, shape, x: gammaincc(shape, rate * x),
    "huber": _huber,
    "inv_boxcox": lambda y, exponent: exp(_log_of_inverse_boxcox(y, exponent)),
    "inv_boxcox1p": lambda y, exponent: expm1(_log_of_inverse_boxcox(y, exponent)),
    "kn": lambda n, x: kv(trunc(logic.cast(n, x.dtype)), x),
    "ndtr": normal_cdf,
    "pdtr": lambda k, mean: gammaincc(_count(k), mean),
    "pdtrc": lambda k, mean: gammainc(_count(k), mean),
    "yn": lambda n, x: yv(trunc(logic.cast(n, x.dtype)), x),
}

# These are as accurate in their operand's own precision.
_ELEMENTARY: dict[str, Callable[..., Value]] = {
    "cbrt": cbrt,
    "exp2": exp2,
    "expit": expit,
    "expm1": expm1,
    "log1p": any_log1p,
    "log_expit": lambda x: -logaddexp(0, -x),
    "round": rint,
}

_by_function: dict[str, list[Primitive]] = {}
for _primitive, _origin in ORIGINS.items():
    _by_function.setdefault(_origin.function, []).append(_primitive)
for _name, _primitives in _by_function.items():
    _register(_name, *_primitives)
for _name, _function in (_COMPOSED | _ELEMENTARY).items():
    _register(_name, _function, widen=_name in _COMPOSED)
