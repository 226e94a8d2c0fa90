"""Distributions of counts.

A small mean is drawn by inversion, and a large one by Hörmann's transformed rejection ("The
transformed rejection method for generating Poisson random variables" and "The generation of
binomial random variates", both 1993). Either takes a bounded time, whatever the mean.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from fnad.core.errors import ShapeError
from fnad.core.types import INDEX, DType, Shape, Value
from fnad.numpy.handles.convert import ArrayLike
from fnad.primitives.arithmetic import floor, minimum, sqrt
from fnad.primitives.elementary import exp, log, log1p
from fnad.primitives.gathering import gather
from fnad.primitives.logic import cast, where
from fnad.primitives.reductions import cumsum, flipped
from fnad.primitives.shapes import broadcasted, full_like, move_axis, stop_gradient
from fnad.primitives.special.scipy_ufuncs import polynomial
from fnad.random._arguments import (
    DOUBLE,
    ShapeLike,
    as_key,
    double,
    float_dtype,
    integer_dtype,
    nonnegative,
    require,
    sample_shape,
    weights,
)
from fnad.random._boundary import call, compiled, sampler, scan, while_loop
from fnad.random._keys import keys_from
from fnad.random._noise import open_unit
from fnad.random._rejection import first_accepted, log1p_minus

# Hörmann's envelopes hold from this mean on.
_LARGE_MEAN = 10
# The largest rate whose samples surely fit in int64.
_LARGEST_RATE = 9e18
# Too small a probability for a uniform float64 to draw.
_NEGLIGIBLE = 2.0**-60

_LOG_FACTORIALS = np.array([math.lgamma(k + 1) for k in range(32)])
_STIRLING_SERIES = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680)


def _by_inversion(u: Value, mass: Value, ratio: Callable[[Value], Value]) -> Value:
    """The count at quantile `u`, if 0 has the probability `mass`. `ratio(k)` is P(k) / P(k - 1)."""

    def step(k: Value, count: Value, rest: Value, mass: Value) -> tuple[Value, ...]:
        mass = mass * ratio(k)
        # The masses may sum to less than `u` by rounding, so stop also when they run out.
        advances = (rest > 0) & (mass > _NEGLIGIBLE)
        return k + 1, where(advances, k, count), where(advances, rest - mass, 0), mass

    unfinished = lambda k, count, rest, mass: call(np.any, rest > 0)
    return while_loop(unfinished, step, cast(1, DOUBLE), full_like(u, 0), u - mass, mass)[1]


def _by_transformed_rejection(
    key: Value, wanted: Value, a: Value, b: Value, centre: Value, log_height: Callable[..., Value]
) -> Value:
    """Where `wanted`, integers k with a probability proportional to `exp(log_height(k))`.

    `a` and `b` are the papers' constants, for the tails and the width of the envelope.
    """

    def propose(first: Value, second: Value) -> tuple[Value, Value]:
        u, v = open_unit(key, wanted.shape, first) - 0.5, open_unit(key, wanted.shape, second)
        margin = 0.5 - abs(u)
        k = floor((2 * a / margin + b) * u + centre)
        return k, log(v / (a / (margin * margin) + b)) > log_height(k)

    return first_accepted(propose, wanted)


def _log_poisson(k: Value, mean: Value, excess: Value) -> Value:
    """The logarithm of a Poisson probability. `excess` is `k - mean`, which may have more digits.

    The terms of k log(mean) - mean - log(k!) cancel for a large k. Stirling's series for log(k!)
    lets them cancel exactly (Loader, "Fast and accurate computation of binomial probabilities").
    """
    is_small = k < len(_LOG_FACTORIALS)
    log_factorial = gather(_LOG_FACTORIALS, cast(where(is_small & (k > 0), k, 0), INDEX), axes=(0,))
    remainder = polynomial(1 / (k * k), _STIRLING_SERIES) / k
    large = k * log1p_minus(-excess / k) - log(2 * math.pi * k) / 2 - remainder
    return where(k < 0, -math.inf, where(is_small, k * log(mean) - mean - log_factorial, large))


@compiled
def _poisson(key: Value, rate: Value, *, shape: Shape) -> tuple[Value]:
    is_large = rate >= _LARGE_MEAN
    small_rate, large_rate = where(is_large, 0, rate), where(is_large, rate, _LARGE_MEAN)
    small = _by_inversion(open_unit(key, shape), exp(-small_rate), lambda k: small_rate / k)

    # Draw the distance from the rate's whole part, as float64 cannot hold every large count.
    whole, b = floor(large_rate), 0.931 + 2.53 * sqrt(large_rate)
    fraction, log_scale = large_rate - whole, log(1.1239 + 1.1328 / (b - 3.4))
    log_height = lambda k: _log_poisson(whole + k, large_rate, k - fraction) - log_scale
    wanted, a = broadcasted(is_large, shape), 0.02483 * b - 0.059
    offset = _by_transformed_rejection(key, wanted, a, b, fraction + 0.43, log_height)
    return (where(is_large, cast(whole, INDEX) + cast(offset, INDEX), cast(small, INDEX)),)


def _large_binomial(key: Value, wanted: Value, n: Value, p: Value) -> Value:
    mean, deviation = n * p, sqrt(n * p * (1 - p))
    whole, b = floor(mean), 1.15 + 2.53 * deviation

    def log_mass(k: Value) -> Value:
        """Up to a constant: successes and failures are two Poisson counts, given their sum."""
        return _log_poisson(k, mean, k - mean) + _log_poisson(n - k, n - mean, mean - k)

    log_scale = log_mass(floor((n + 1) * p)) + log((2.83 + 5.1 / b) * deviation)
    log_height = lambda k: log_mass(whole + k) - log_scale
    a = 0.0248 * b + 0.01 * p - 0.0873
    return whole + _by_transformed_rejection(key, wanted, a, b, mean - whole + 0.5, log_height)


@compiled
def _binomial(key: Value, n: Value, p: Value, *, shape: Shape) -> tuple[Value]:
    """Both methods count the rarer outcome."""
    rare = minimum(p, 1 - p)
    is_large = n * rare >= _LARGE_MEAN
    small_n = where(is_large, 0, n)
    ratio = lambda k: (small_n - k + 1) / k * (rare / (1 - rare))
    small = _by_inversion(open_unit(key, shape), exp(small_n * log1p(-rare)), ratio)
    large = _large_binomial(key, broadcasted(is_large, shape), n, rare)
    count = where(is_large, large, small)
    return (where(p > 0.5, n - count, count),)


@compiled
def _multinomial(key: Value, n: Value, p: Value, *, shape: Shape) -> tuple[Value]:
    """Each outcome in turn takes a binomial share of the trials that are left."""
    p = move_axis(p, p.ndim - 1, 0)
    rest = flipped(cumsum(flipped(p, 0), axis=0), 0)
    shares = minimum(p / where(rest > 0, rest, 1), 1)

    def take(left: Value, key: Value, share: Value) -> tuple[Value, Value]:
        (count,) = _binomial(key, left, share, shape=shape[:-1])
        return left - count, count

    counts = scan(take, broadcasted(n, shape[:-1]), keys_from(key, shape[-1:]), shares)
    return (move_axis(counts, 0, len(shape) - 1),)


def _trials(n: ArrayLike, name: str) -> Value:
    value = stop_gradient(double(n, name))
    holds = (value >= 0) & (value < 2.0**53) & (value == floor(value))
    return require(value, holds, f"{name} must be a whole number in [0, 2**53), but is {{}}.")


def _as_integers(counts: Value, dtype: DType, name: str) -> Value:
    message = f"{name} drew {{}}, which is out of bounds for {dtype}."
    return cast(require(counts, counts < float(np.iinfo(dtype).max + 1), message), dtype)


@sampler
def poisson(
    key: ArrayLike, lam: ArrayLike, shape: ShapeLike | None = None, dtype: DTypeLike | None = None
) -> Value:
    """Poisson counts with the mean `lam`. One that is too large for the dtype raises."""
    dtype = integer_dtype(dtype, "poisson", "For floats, convert its result.")
    lam = stop_gradient(nonnegative(lam, "`lam` of poisson", _LARGEST_RATE))
    (counts,) = _poisson(as_key(key), lam, shape=sample_shape(shape, lam=lam.shape))
    return _as_integers(counts, dtype, "poisson")


@sampler
def geometric(
    key: ArrayLike, p: ArrayLike, shape: ShapeLike | None = None, dtype: DTypeLike | None = None
) -> Value:
    """The number of trials up to and including the first success, if each has the chance `p`.

    A count that is too large for the dtype raises.
    """
    dtype = integer_dtype(dtype, "geometric", "For floats, convert its result.")
    p = stop_gradient(double(p, "`p` of geometric"))
    p = require(p, (p > 0) & (p <= 1), "`p` of geometric must be in (0, 1], but is {}.")
    u = open_unit(as_key(key), sample_shape(shape, p=p.shape))
    return _as_integers(floor(log(u) / log1p(-p)) + 1, dtype, "geometric")


@sampler
def binomial(
    key: ArrayLike,
    n: ArrayLike,
    p: ArrayLike,
    shape: ShapeLike | None = None,
    dtype: DTypeLike | None = None,
) -> Value:
    """The number of successes in `n` trials that each have the chance `p`. As in JAX, a float."""
    n, p = _trials(n, "`n` of binomial"), stop_gradient(nonnegative(p, "`p` of binomial", 1))
    (counts,) = _binomial(as_key(key), n, p, shape=sample_shape(shape, n=n.shape, p=p.shape))
    return cast(counts, float_dtype(dtype, "binomial"))


@sampler
def multinomial(
    key: ArrayLike,
    n: ArrayLike,
    p: ArrayLike,
    *,
    shape: ShapeLike | None = None,
    dtype: DTypeLike | None = None,
    unroll: int | bool = 1,
) -> Value:
    """How often each outcome comes up in `n` trials. As in JAX, the counts are floats.

    The last axis of `p` holds the outcomes' chances, which are scaled to sum to 1. `shape` ends
    with that axis too. `unroll` is accepted as in JAX, and has no effect.
    """
    n, p = _trials(n, "`n` of multinomial"), weights(p, "`p` of multinomial")
    outcomes = p.shape[-1]
    shape = sample_shape(shape, p=p.shape, n=(*n.shape, outcomes))
    if shape[-1] != outcomes:
        raise ShapeError(f"`shape` is {shape}, but `p` needs it to end with {outcomes}.")
    return cast(_multinomial(as_key(key), n, p, shape=shape)[0], float_dtype(dtype, "multinomial"))
