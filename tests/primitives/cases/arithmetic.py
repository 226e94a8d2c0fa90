import numpy as np

from tests.primitives.elementwise import POSITIVE, SIGNED, elementwise_case
from tests.primitives.table import INEXACT, NUMERIC, REAL

for name in ["add", "subtract", "multiply"]:
    elementwise_case(name, NUMERIC, SIGNED, SIGNED)
for name in ["negative", "square", "conjugate", "absolute"]:
    elementwise_case(name, NUMERIC, SIGNED)
for name in ["floor", "ceil", "trunc", "rint", "sign"]:
    elementwise_case(name, REAL, (-9, 9))
for name in ["floor_divide", "remainder", "fmod"]:
    elementwise_case(name, [*REAL, "int64", "int8"], (-9, 9), (1, 4))
for name in ["maximum", "minimum"]:
    elementwise_case(name, [*REAL, "int64", "uint32"], (-9, 9), (-5, 8))
for name in ["copysign", "hypot", "nextafter"]:
    elementwise_case(name, REAL, SIGNED, SIGNED)

elementwise_case("divide", INEXACT, SIGNED, POSITIVE)
elementwise_case("reciprocal", INEXACT, POSITIVE)
elementwise_case("sqrt", INEXACT, POSITIVE)
elementwise_case("cbrt", REAL, (-3, -0.5))
elementwise_case("power", NUMERIC, (1, 4), (0, 3))
elementwise_case("imag", ["complex128", "complex64"], SIGNED)
elementwise_case("complex", REAL, SIGNED, SIGNED, reference=lambda x, y: x + y * np.complex64(1j))
elementwise_case(
    "abs_squared", ["complex128", "complex64"], SIGNED, reference=lambda z: abs(z) ** 2
)
elementwise_case("over_length", INEXACT, SIGNED, POSITIVE, reference=np.divide)
