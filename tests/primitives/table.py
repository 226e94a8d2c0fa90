"""The table of primitives. Each module in `cases/` adds those of one family."""

import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from hypothesis import strategies as st

import fnad.primitives
import fnad.transforms

CASES = {}

REAL = ["float64", "float32"]
INEXACT = [*REAL, "complex128"]
INTEGER = ["int64", "int8", "uint32"]
NUMERIC = [*INEXACT, *INTEGER]

# Hypothesis starts with the first of each choice, so that is a telling one.
lengths = st.sampled_from([3, 2, 4, 1, 0])
shapes = st.sampled_from([2, 1, 3, 0]).flatmap(lambda rank: st.tuples(*[lengths] * rank))
filled_shapes = shapes.filter(lambda shape: shape and all(shape))


@dataclass
class Example:
    """Operands and parameters, with an independent function of the operands for the result."""

    args: list
    reference: Callable
    params: dict = field(default_factory=dict)
    # Whether finite differences can judge the derivatives at these operands.
    smooth: bool = True
    # The operands that cannot be varied alone, such as a matrix and its factors.
    tied: tuple = ()


def case(name):
    """Register `build(draw) -> Example` for the primitive `name`."""

    def register(build):
        CASES[name] = st.composite(build)()
        return build

    return register


def array(draw, shape, dtype="float64", low=-2.0, high=2.0):
    """Random values. Hypothesis draws only the seed, as its own floats would sit on every kink."""
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    dtype = np.dtype(draw(st.sampled_from(dtype)) if isinstance(dtype, list) else dtype)
    if dtype.kind in "biu":
        bounds = (0, 2) if dtype.kind == "b" else (max(low, 0) if dtype.kind == "u" else low, high)
        return np.asarray(random.integers(*map(int, bounds), shape)).astype(dtype)
    x, y = random.uniform(low, high, (2, *shape))
    return np.asarray(x + 1j * y if dtype.kind == "c" else x).astype(dtype)


def axis_of(draw, shape):
    return draw(st.integers(0, len(shape) - 1))


def broadcastable(draw, shape):
    """A shape that broadcasts to `shape`."""
    return tuple(draw(st.sampled_from([n, 1])) for n in shape[draw(st.integers(0, len(shape))) :])


def load():
    """Import every primitive and every case."""
    for package in (fnad.primitives, fnad.transforms):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)
    for module in pkgutil.iter_modules([str(Path(__file__).with_name("cases"))]):
        importlib.import_module(f"tests.primitives.cases.{module.name}")
    return CASES
