"""Making keys, and new keys from old ones."""

from __future__ import annotations

from fnad.core.errors import UnsupportedError
from fnad.core.types import Shape, Value
from fnad.numpy.handles.convert import ArrayLike
from fnad.primitives.logic import cast
from fnad.primitives.regions import slice_along
from fnad.primitives.shapes import reshaped
from fnad.primitives.slicing import concatenate
from fnad.random._arguments import ShapeLike, as_key, as_shape, one_integer, require
from fnad.random._boundary import sampler
from fnad.random._threefry import UINT32, UINT64, WORD, counters, threefry


@sampler
def key(seed: ArrayLike, *, impl: str | None = None) -> Value:
    """The key for an integer `seed` of up to 64 bits. The only `impl` is "threefry2x32"."""
    if impl not in (None, "threefry2x32"):
        raise UnsupportedError(f'The only generator is "threefry2x32", so impl cannot be {impl!r}.')
    bits = cast(one_integer(seed, "seed"), UINT64)
    return _joined(cast(bits >> 32, UINT32), cast(bits, UINT32))


def PRNGKey(seed: ArrayLike, *, impl: str | None = None) -> ArrayLike:
    """The same as `key`, under JAX's older name."""
    return key(seed, impl=impl)


@sampler
def split(key: ArrayLike, num: ShapeLike = 2) -> Value:
    """`num` new, independent keys, in an array of shape `(num, 2)`. `num` may also be a shape."""
    return keys_from(as_key(key), as_shape(num))


@sampler
def fold_in(key: ArrayLike, data: ArrayLike) -> Value:
    """A new key for each 32-bit integer `data`, such as a step's number.

    It is `split(key, n)[data]` for any large enough `n`, so don't both split and fold one key.
    """
    number = one_integer(data, "data")
    if number.dtype.itemsize > 4:
        message = "fold_in takes an integer of 32 bits, not {}. Fold in its halves one by one."
        number = require(number, (number >= -(2**31)) & (number <= WORD), message)
    return _joined(*threefry(as_key(key), 0, cast(number, UINT32)))


def keys_from(key: Value, shape: Shape) -> Value:
    return _joined(*threefry(key, 0, counters(shape)))


def pair(key: Value) -> list[Value]:
    keys = keys_from(key, (2,))
    return [reshaped(slice_along(keys, 0, slice(i, i + 1)), (2,)) for i in (0, 1)]


def _joined(first: Value, second: Value) -> Value:
    columns = [reshaped(word, (*word.shape, 1)) for word in (first, second)]
    return concatenate(*columns, axis=first.ndim)
