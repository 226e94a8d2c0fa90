import numpy as np

from tests.primitives.elementwise import POSITIVE, SIGNED, elementwise_case
from tests.primitives.table import INEXACT, REAL

for name in ["exp", "exp2", "expm1", "sin", "cos", "sinh", "cosh"]:
    elementwise_case(name, INEXACT, SIGNED)
for name in ["log", "log2", "log10", "log1p"]:
    elementwise_case(name, INEXACT, POSITIVE)
for name in ["tan", "tanh", "arcsin", "arccos", "arctan", "arcsinh", "arctanh"]:
    elementwise_case(name, INEXACT, (-0.8, 0.8))
for name in ["logaddexp", "logaddexp2"]:
    elementwise_case(name, REAL, SIGNED, SIGNED)

elementwise_case("arccosh", INEXACT, (1.2, 4))
elementwise_case("arctan2", REAL, POSITIVE, SIGNED)
elementwise_case("sech_squared", INEXACT, (-1, 1), reference=lambda x: np.cosh(x) ** -2)
elementwise_case("expit", REAL, (-9, 9), reference=lambda x: 1 / (1 + np.exp(-x)))
