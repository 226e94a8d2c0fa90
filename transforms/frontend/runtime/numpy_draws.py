"""NumPy's random generators. This is loaded only once the user has imported `numpy.random`."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from fnad.numpy.random import default_rng, reparameterised
from fnad.transforms.frontend.runtime import draws, items
from fnad.transforms.frontend.runtime.calls import binds, binds_methods_of
from fnad.transforms.frontend.runtime.native_calls import Call, call_of
from fnad.transforms.frontend.runtime.operands import holds_traced, see_all


@binds_methods_of(np.random.Generator, np.random.RandomState)
def _bind_draw(method: Any, /, *args: Any, **kwargs: Any) -> Call:
    generator, name = method.__self__, method.__name__
    if isinstance(generator, np.random.Generator):
        # NumPy's methods call each other, and must not reach those of `fnad.numpy`'s subclass.
        method = getattr(np.random.Generator(generator.bit_generator), name)
    if name == "shuffle" and len(args) == 1 and not kwargs and hasattr(args[0], "shape"):
        return _shuffle, generator, args[0]
    args, kwargs = see_all((args, kwargs), as_array=True)
    draw = functools.partial(draws.draw, generator, method)
    if holds_traced([args, kwargs]) and (found := reparameterised(name)):
        return call_of(found, [draw, *args], kwargs)
    return call_of(draw, args, kwargs)


def _shuffle(generator: Any, array: Any) -> None:
    """A permutation takes the same numbers from the stream."""
    order = operator.call(*_bind_draw(generator.permutation, len(array)))
    items.set_item(array, ..., items.get_item(array, order))


@binds(np.random.seed)
def _bind_seed(*args: Any, **kwargs: Any) -> Call:
    return _bind_draw(np.random.random.__self__.seed, *args, **kwargs)  # type: ignore[attr-defined]


draws.binds_makers(np.random.default_rng, default_rng, np.random.Generator)
draws.binds_makers(np.random.RandomState, np.random.PCG64, np.random.MT19937, np.random.Philox)
