"""Derives the constants of the inline elementary functions.

    python tools/fit_polynomials.py > backends/llvm/elementary/coefficients.py

Each polynomial minimises the greatest relative error of the function that it serves, by Remez's
exchange algorithm on a grid.
"""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby

from mpmath import mp, mpf

mp.prec = 256
DIGITS = {"float": 24, "double": 53}
GRID_POINTS = 500
# The leading coefficients are rounded one at a time, so that the rest can make up for it.
ROUNDED_IN_TURN = 4


@dataclass(frozen=True)
class Fit:
    """A polynomial P close to `target`, where an error in P counts `weight` times."""

    name: str
    meaning: str
    interval: tuple[float, float]
    target: Callable[[mpf], mpf]
    weight: Callable[[mpf], mpf]
    terms: dict[str, int]


def odd_series(
    name: str,
    meaning: str,
    function: Callable[[mpf], mpf],
    limit: float,
    terms: dict[str, int],
    known: Sequence[mpf] = (1,),
) -> Fit:
    """Fit the terms of an odd function that follow the `known` ones, in powers of x^2."""

    def ratio(z: mpf) -> mpf:
        return function(mp.sqrt(z)) / mp.sqrt(z)

    return Fit(
        name,
        meaning,
        (0, limit**2),
        lambda z: (ratio(z) - mp.polyval(known[::-1], z)) / z ** len(known),
        lambda z: z ** len(known) / ratio(z),
        terms,
    )


def error_function(element: str, limit: float, terms: int) -> Fit:
    return Fit(
        "ERF",
        "erf(x) = -expm1(-x - x P(x))",
        (0, limit),
        lambda x: -mp.log(mp.erfc(x)) / x - 1,
        lambda x: x * mp.erfc(x) / mp.erf(x),
        {element: terms},
    )


def error_function_tail(element: str, limit: float, terms: int) -> Fit:
    def scaled(u: mpf) -> mpf:
        x = 3 * u / (1 - u)
        return mp.erfc(x) * mp.exp(x * x) * (1 + 2 * x)

    return Fit(
        "ERFC",
        "erfc(x) = exp(-x^2) (1 + u P(u - 1/2)) / (1 + 2 x), where u = x / (x + 3)",
        (-0.5, limit / (limit + 3) - 0.5),
        lambda v: (scaled(v + 0.5) - 1) / (v + 0.5),
        lambda v: (v + 0.5) / scaled(v + 0.5),
        {element: terms},
    )


FITS = [
    Fit(
        "EXP",
        "expm1(x) = x + x^2 P(x)",
        (-0.3467, 0.3467),
        lambda x: (mp.expm1(x) - x) / x**2,
        lambda x: x**2 / abs(mp.expm1(x)),
        {"float": 5, "double": 10},
    ),
    Fit(
        "EXP2",
        "2^x = 1 + x P(x)",
        (-0.5, 0.5),
        lambda x: (2**x - 1) / x,
        lambda x: abs(x) / 2**x,
        {"float": 6, "double": 11},
    ),
    Fit(
        "LOG",
        "log1p(x) = x + x^2 P(x)",
        (-0.25, 0.5),
        lambda x: (mp.log1p(x) - x) / x**2,
        lambda x: x**2 / abs(mp.log1p(x)),
        {"float": 9},
    ),
    odd_series(
        "ATANH",
        "2 atanh(x) = 2 x + x^3 P(x^2)",
        lambda x: 2 * mp.atanh(x),
        0.2,
        {"double": 7},
        known=(2,),
    ),
    odd_series(
        "WIDE_ATANH",
        "2 atanh(x) = 2 x + x^3 P(x^2), up to 1/3",
        lambda x: 2 * mp.atanh(x),
        1 / 3,
        {"float": 4, "double": 10},
        known=(2,),
    ),
    odd_series(
        "LONG_ATANH",
        "2 atanh(x) = 2 x + 2/3 x^3 + x^5 P(x^2)",
        lambda x: 2 * mp.atanh(x),
        0.2,
        {"double": 8},
        known=(2, mpf(2) / 3),
    ),
    # Beyond pi/4 by as much as the rounding of 2/pi can misplace a large argument.
    odd_series("SIN", "sin(x) = x + x^3 P(x^2)", mp.sin, 0.83, {"float": 3}),
    odd_series("SIN", "sin(x) = x + x^3 P(x^2)", mp.sin, 0.79, {"double": 6}),
    Fit(
        "COS",
        "cos(x) = 1 + x^2 P(x^2)",
        (0, 0.83**2),
        lambda z: (mp.cos(mp.sqrt(z)) - 1) / z,
        lambda z: z / mp.cos(mp.sqrt(z)),
        {"float": 4, "double": 7},
    ),
    odd_series("ATAN", "atan(x) = x + x^3 P(x^2)", mp.atan, 0.5, {"float": 5, "double": 12}),
    odd_series("ASIN", "asin(x) = x + x^3 P(x^2)", mp.asin, 0.5, {"float": 5, "double": 12}),
    error_function("float", 4, 9),
    error_function("double", 6, 24),
    error_function_tail("float", 10.1, 11),
    error_function_tail("double", 27.3, 23),
]

# A name, its meaning, the number, and the bits in each part. A short part has an exact product
# with the integers that it meets, with no need for a fused multiply-add.
SPLITS = [
    ("LN2", "log(2)", mp.ln2, {"float": (15, 24), "double": (42, 53)}),
    ("LOG10_2", "log10(2)", mp.log10(2), {"float": (15, 24), "double": (42, 53)}),
    ("TWO_THIRDS", "2/3", mpf(2) / 3, {"double": (53, 53)}),
    ("HALF_PI", "pi/2", mp.pi / 2, {"float": (24, 24, 24), "double": (53, 53, 53)}),
    (
        "SHORT_HALF_PI",
        "pi/2",
        mp.pi / 2,
        {"float": (12, 12, 12, 12, 24), "double": (33, 33, 33, 53)},
    ),
]


def minimax(grid: list[mpf], targets: list[mpf], weights: list[mpf], terms: int) -> list[mpf]:
    """The coefficients, lowest first, with the least weighted error on the grid."""
    reference = [(2 * i + 1) * len(grid) // (2 * terms + 2) for i in range(terms + 1)]
    while True:
        rows = [
            [grid[i] ** power for power in range(terms)] + [(-1) ** row / weights[i]]
            for row, i in enumerate(reference)
        ]
        *coefficients, level = mp.lu_solve(rows, [targets[i] for i in reference])
        errors = weighted_errors(coefficients, grid, targets, weights)
        if max(map(abs, errors)) < 1.001 * abs(level):
            return coefficients
        peaks = [point for point in enumerate(errors) if abs(point[1]) > 0.999 * abs(level)]
        runs = groupby(peaks, key=lambda point: point[1] > 0)
        reference = [max(run, key=lambda point: abs(point[1]))[0] for _, run in runs]
        while len(reference) > terms + 1:
            reference.pop(0 if abs(errors[reference[0]]) < abs(errors[reference[-1]]) else -1)


def weighted_errors(
    coefficients: Sequence[mpf], grid: list[mpf], targets: list[mpf], weights: list[mpf]
) -> list[mpf]:
    return [(mp.polyval(coefficients[::-1], x) - y) * w for x, y, w in zip(grid, targets, weights)]


def rounded(number: mpf, bits: int, rounding: str = "n") -> float:
    return float(mp.fadd(number, 0, prec=bits, rounding=rounding))


def solve(fit: Fit, element: str) -> tuple[list[float], float]:
    """Coefficients that `element` holds exactly, and their relative error."""
    low, high = map(mpf, fit.interval)
    angles = [mp.pi * (i + 0.5) / GRID_POINTS for i in range(GRID_POINTS)]
    grid = [(low + high - (high - low) * mp.cos(angle)) / 2 for angle in angles]
    targets, weights = [fit.target(x) for x in grid], [fit.weight(x) for x in grid]
    found: list[float] = []
    rest, rest_weights = targets, weights
    while len(found) < fit.terms[element]:
        best = minimax(grid, rest, rest_weights, fit.terms[element] - len(found))
        kept = best[:1] if len(found) < ROUNDED_IN_TURN else best
        found += [rounded(coefficient, DIGITS[element]) for coefficient in kept]
        rest = [(y - found[-1]) / x for x, y in zip(grid, rest)]
        rest_weights = [w * abs(x) for x, w in zip(grid, rest_weights)]
    return found, float(max(map(abs, weighted_errors(found, grid, targets, weights))))


def split(number: mpf, widths: Sequence[int]) -> list[float]:
    """Positive parts of the given widths that add up to `number`."""
    parts: list[float] = []
    for bits in widths:
        parts.append(rounded(number - mp.fsum(parts), bits, "d"))
    return parts


def print_row(element: str, numbers: Sequence[float], remark: str = "") -> None:
    lines = textwrap.wrap(" ".join(f"{number!r}," for number in numbers), 92)
    print(f'    "{element}": ({remark}', *(" " * 8 + line for line in lines), "    ),", sep="\n")


def main() -> None:
    print('"""Written by tools/fit_polynomials.py. Coefficients run from the lowest power up."""')
    print("\n# fmt: off")
    for name, fits in groupby(FITS, key=lambda fit: (fit.name, fit.meaning)):
        print(f"\n# {name[1]}\n{name[0]}: dict[str, tuple[float, ...]] = {{")
        for fit in fits:
            for element in fit.terms:
                coefficients, error = solve(fit, element)
                print_row(element, coefficients, f"  # relative error {error:.1e}")
        print("}")
    for constant, meaning, number, widths in SPLITS:
        print(f"\n# {meaning} as a sum\n{constant}: dict[str, tuple[float, ...]] = {{")
        for element in widths:
            print_row(element, split(number, widths[element]))
        print("}")


if __name__ == "__main__":
    main()
