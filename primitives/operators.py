"""Python's operators as primitives, so that a rule reads the same on tracers and real arrays."""

from __future__ import annotations

from collections.abc import Callable

from fnad.core.primitive import Primitive
from fnad.core.tracing import Tracer
from fnad.core.types import Value
from fnad.primitives import arithmetic, elementary, logic

UNARY = {"neg": arithmetic.negative, "abs": arithmetic.absolute, "invert": logic.invert}
BINARY = {
    "add": arithmetic.add,
    "sub": arithmetic.subtract,
    "mul": arithmetic.multiply,
    "truediv": arithmetic.divide,
    "floordiv": arithmetic.floor_divide,
    "mod": arithmetic.remainder,
    "pow": elementary.power,
    "and": logic.bitwise_and,
    "or": logic.bitwise_or,
    "xor": logic.bitwise_xor,
    "lshift": logic.left_shift,
    "rshift": logic.right_shift,
}
COMPARISONS = {
    "eq": logic.equal,
    "ne": logic.not_equal,
    "lt": logic.less,
    "le": logic.less_equal,
    "gt": logic.greater,
    "ge": logic.greater_equal,
}


def _method(primitive: Primitive, *, reflected: bool = False) -> Callable[..., Value]:
    return (lambda x, y: primitive(y, x)) if reflected else (lambda *args: primitive(*args))


for _name, _primitive in (UNARY | BINARY | COMPARISONS).items():
    setattr(Tracer, f"__{_name}__", _method(_primitive))
for _name, _primitive in BINARY.items():
    setattr(Tracer, f"__r{_name}__", _method(_primitive, reflected=True))
