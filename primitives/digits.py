"""Operations on the digits of numbers: binary exponents, set bits and common divisors."""

from __future__ import annotations

from typing import Any

import numpy as np

from fnad.core.primitive import Primitive
from fnad.core.traits import CHEAP, COSTLY
from fnad.core.types import DType
from fnad.primitives.elementwise import elementwise, signature_of, ufunc

gcd = ufunc(np.gcd, cost=COSTLY)
lcm = ufunc(np.lcm, cost=COSTLY)
bitwise_count = ufunc(np.bitwise_count, cost=CHEAP)
spacing = ufunc(np.spacing, cost=COSTLY)
ldexp: Primitive = ufunc(np.ldexp, lambda g, y, x, n: ldexp(g, n), None, linear=True, cost=COSTLY)

_as_float = signature_of(np.fabs)


def _exponent_signature(kind: Any) -> tuple[DType, DType]:
    return _as_float(kind)[0], np.dtype(np.intc)


# The second result of `frexp`.
exponent = elementwise("exponent", lambda xp, x: xp.frexp(x)[1], _exponent_signature, cost=COSTLY)
