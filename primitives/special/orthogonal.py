"""Orthogonal polynomials. The derivative of each is one of a lower degree (DLMF 18.9).

A derivative is `(result, *operands)`.
"""

from __future__ import annotations

from collections.abc import Callable

from fnad.core.primitive import Primitive
from fnad.core.types import Value
from fnad.primitives.logic import where
from fnad.primitives.special.scipy_ufuncs import special


def _polynomial(
    name: str,
    parameters: tuple[str, ...],
    slope: Callable[..., Value],
    reflection: tuple[int, int] | None = None,
) -> Primitive:
    """`slope(m, *parameters, x)` is the derivative of the polynomial of degree m + 1.

    With a `reflection` of `(k, sign)`, degree n is `sign` times degree k - n. SciPy takes negative
    degrees in that way, where `slope` does not hold.
    """

    def unless_constant(is_constant: Value, n: Value, *rest: Value) -> Value:
        return where(is_constant, 0, slope(where(is_constant, 0, n - 1), *rest))

    def derivative(y: Value, n: Value, *rest: Value) -> Value:
        if not reflection:
            return unless_constant(n == 0, n, *rest)
        k, sign = reflection
        degree = where(2 * n < k, k - n, n)
        found = unless_constant((degree == 0) | (degree == -1), degree, *rest)
        return where(2 * n < k, sign * found, found)

    return special(f"eval_{name}", "n", *parameters, derivative)


jacobi: Primitive = _polynomial(
    "jacobi", ("alpha", "beta"), lambda m, a, b, x: (m + a + b + 2) / 2 * jacobi(m, a + 1, b + 1, x)
)
gegenbauer: Primitive = _polynomial(
    "gegenbauer", ("alpha",), lambda m, a, x: 2 * a * gegenbauer(m, a + 1, x)
)
legendre = _polynomial("legendre", (), lambda m, x: gegenbauer(m, 1.5, x), (-1, 1))
chebyu = _polynomial("chebyu", (), lambda m, x: 2 * gegenbauer(m, 2.0, x), (-2, -1))
chebyt = _polynomial("chebyt", (), lambda m, x: (m + 1) * chebyu(m, x), (0, 1))
genlaguerre: Primitive = _polynomial(
    "genlaguerre", ("alpha",), lambda m, a, x: -genlaguerre(m, a + 1, x)
)
laguerre = _polynomial("laguerre", (), lambda m, x: -genlaguerre(m, 1.0, x))
hermite: Primitive = _polynomial("hermite", (), lambda m, x: 2 * (m + 1) * hermite(m, x))
hermitenorm: Primitive = _polynomial("hermitenorm", (), lambda m, x: (m + 1) * hermitenorm(m, x))
