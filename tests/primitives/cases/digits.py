import numpy as np

from tests.primitives.elementwise import SIGNED, elementwise_case
from tests.primitives.table import INTEGER, REAL, Example, array, broadcastable, case, shapes

elementwise_case("gcd", INTEGER, (-60, 60), (-60, 60))
elementwise_case("lcm", INTEGER, (-11, 11), (-11, 11))
elementwise_case("bitwise_count", INTEGER, (-99, 99))
elementwise_case("spacing", REAL, SIGNED)
elementwise_case("exponent", REAL, (-99, 99), reference=lambda x: np.frexp(x)[1])


@case("ldexp")
def _(draw):
    x = array(draw, draw(shapes), REAL)
    powers = array(draw, broadcastable(draw, x.shape), ["int64", "int32"], -5, 5)
    return Example([x, powers], np.ldexp)
