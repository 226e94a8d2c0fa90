"""`numpy.random`, whose draws inside a transform can have traced values written into them.

The numbers are NumPy's own. A location or a scale may be traced, as it only moves a standard draw.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy

from fnad.core.tracing import context
from fnad.numpy.handles.array import Array
from fnad.numpy.handles.convert import ArrayLike, as_array, is_traced
from fnad.numpy.handles.dispatch import call_numpy
from fnad.numpy.handles.indexing import assign
from fnad.numpy.handles.known import unsupported
from fnad.numpy.handles.ufuncs import cast, elementwise
from fnad.primitives import logic

_Draw = Callable[..., Any]


def _standard(draw: _Draw, size: Any, *parameters: ArrayLike) -> ArrayLike:
    """A draw with the default parameters, of the shape that these would give it."""
    shape = numpy.broadcast_shapes(*[x.shape for x in parameters])
    if size is not None:
        shape = numpy.broadcast_to(numpy.broadcast_to(0, shape), size).shape
    return draw(size=shape)


def _scale(x: ArrayLike) -> ArrayLike:
    x = cast(x, float)
    return elementwise(logic.require, x, ~(x < 0), error="InvalidValueError", message="scale < 0")


def _shifted(draw: _Draw, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0, size: Any = None) -> Any:
    loc, scale = cast(loc, float), _scale(scale)
    return loc + scale * _standard(draw, size, loc, scale)


def _scaled(draw: _Draw, scale: ArrayLike = 1.0, size: Any = None) -> Any:
    return _shifted(draw, 0.0, scale, size)


def _lognormal(draw: _Draw, mean: ArrayLike = 0.0, sigma: ArrayLike = 1.0, size: Any = None) -> Any:
    return numpy.exp(_shifted(lambda size: numpy.log(draw(size=size)), mean, sigma, size))


def _uniform(draw: _Draw, low: ArrayLike = 0.0, high: ArrayLike = 1.0, size: Any = None) -> Any:
    low, high = cast(low, float), cast(high, float)
    return low + (high - low) * _standard(draw, size, low, high)


def _choice(
    draw: _Draw, a: ArrayLike, size: Any = None, replace: bool = True, p: ArrayLike = None
) -> Any:
    a = as_array(a)
    if not a.ndim or is_traced((size, p)):
        raise unsupported("numpy.random's choice with a traced count, size or `p`")
    return a[call_numpy(draw, (len(a), size, replace, p), {})]


def _permutation(draw: _Draw, x: ArrayLike, axis: int = 0) -> Any:
    x = as_array(x)
    return numpy.take(x, draw(x.shape[axis]), axis)


def _shuffle(draw: _Draw, x: ArrayLike, axis: int = 0) -> None:
    if not isinstance(x, Array):
        return draw(x)  # type: ignore[no-any-return]
    order = numpy.arange(x.shape[axis])
    draw(order)
    assign(x, numpy.take(x, order, axis))


_ON_TRACED: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("gumbel", "laplace", "logistic", "normal"), _shifted),
    **dict.fromkeys(("exponential", "rayleigh"), _scaled),
    "choice": _choice,
    "lognormal": _lognormal,
    "permutation": _permutation,
    "shuffle": _shuffle,
    "uniform": _uniform,
}


def reparameterised(name: str) -> Callable[..., Any] | None:
    """A generator's method on traced parameters, as a function of how to draw and of those."""
    return None if name == "shuffle" else _ON_TRACED.get(name)


def _call(name: str, draw: _Draw, args: Any, kwargs: dict[str, Any]) -> Any:
    if not is_traced((args, tuple(kwargs.values()))):
        return call_numpy(draw, args, kwargs)
    if name not in _ON_TRACED:
        raise unsupported(f"numpy.random's {name}")
    return _ON_TRACED[name](draw, *args, **kwargs)


def _method(name: str) -> _Draw:
    original = getattr(numpy.random.Generator, name)

    @functools.wraps(original)
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        # NumPy's methods call each other, and must then get plain arrays.
        plain = numpy.random.Generator(self.bit_generator)
        return _call(name, getattr(plain, name), args, kwargs)

    return method


_Generator = type(
    "Generator",
    (numpy.random.Generator,),
    {
        name: _method(name)
        for name in dir(numpy.random.Generator)
        if not name.startswith("_") and name != "bit_generator"
    },
)


@functools.wraps(numpy.random.default_rng)
def default_rng(seed: Any = None) -> Any:
    generator = call_numpy(numpy.random.default_rng, (seed,), {})
    return generator if context.trace.scope.is_plain else _Generator(generator.bit_generator)


def _find(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    member = getattr(numpy.random, name)
    if isinstance(member, type) or not callable(member):
        return member
    return functools.wraps(member)(lambda *args, **kwargs: _call(name, member, args, kwargs))


if TYPE_CHECKING:  # Editors see NumPy's own names and types.
    from fnad.numpy._listed.random import *  # type: ignore[assignment]
else:
    __all__, __getattr__ = list(numpy.random.__all__), _find
