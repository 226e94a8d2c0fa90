"""Elementary functions as LLVM IR, for vectors of floats or doubles.

LLVM can't vectorise a call to the C library, so these are polynomials without branches. Each is
within 4 ulp, and has NumPy's infinities, NaNs, signed zeros and subnormals. A lane's result
depends neither on its neighbours nor on the number of lanes.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial

from fnad.backends.llvm.builder import IRModule, IRValue, suffix
from fnad.backends.llvm.elementary import exponential, library, logarithm, power, trigonometric
from fnad.backends.llvm.runtime.engine import Host, host

_WRITERS: dict[str, Callable[..., IRValue]] = {
    "arccos": trigonometric.arccos,
    "arccosh": logarithm.arccosh,
    "arcsin": trigonometric.arcsin,
    "arcsinh": logarithm.arcsinh,
    "arctan": trigonometric.arctan,
    "arctan2": trigonometric.arctan2,
    "arctanh": logarithm.arctanh,
    "cbrt": power.cbrt,
    "cos": trigonometric.cos,
    "cosh": exponential.cosh,
    "erf": exponential.erf,
    "erfc": exponential.erfc,
    "exp": exponential.exp,
    "exp2": exponential.exp2,
    "expit": exponential.expit,
    "expm1": exponential.expm1,
    "hypot": power.hypot,
    "log": logarithm.log,
    "log10": logarithm.log10,
    "log1p": logarithm.log1p,
    "log2": logarithm.log2,
    "logaddexp": logarithm.logaddexp,
    "logaddexp2": logarithm.logaddexp2,
    "power": power.power,
    "sech_squared": exponential.sech_squared,
    "sin": trigonometric.sin,
    "sinh": exponential.sinh,
    "tan": trigonometric.tan,
    "tanh": exponential.tanh,
    **{name: partial(library.lane_by_lane, name) for name in ("fmod", "gammaln", "nextafter")},
}

FUNCTIONS = frozenset(_WRITERS)


def call(name: str, *operands: IRValue, inline: bool) -> IRValue:
    """Apply the ufunc `name` to operands of one type, defining it in their module if need be."""
    type_, function = operands[0].type, operands[0].function
    symbol = f"elementary.{name}.{suffix(type_)}"
    if symbol not in function.module.definitions:
        function.module.definitions.update(_definitions(symbol, name, type_, len(operands), host()))
    return function.call(type_, symbol, *operands, attributes="alwaysinline" if inline else "")


@cache
def _definitions(symbol: str, name: str, type_: str, arity: int, _: Host) -> dict[str, str]:
    """The text of one function and of all that it calls, which depends on the processor."""
    module = IRModule()
    function = module.function(type_, [type_] * arity)
    module.define(symbol, function, _WRITERS[name](*function.parameters))
    return module.definitions
