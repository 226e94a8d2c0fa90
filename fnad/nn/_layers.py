"""Dense layers, dropout and attention."""

from __future__ import annotations

import functools
import math

import numpy as np

from fnad.core.errors import ArgumentError, ShapeError
from fnad.core.types import Value
from fnad.nn._activations import probabilities
from fnad.nn._operands import (
    mask_operand,
    promoted,
    real_operand,
    require_broadcast,
    require_shape,
    result,
    setting,
)
from fnad.numpy.handles.convert import ArrayLike
from fnad.primitives.arithmetic import add, nonzero
from fnad.primitives.contraction import contract, unused_labels
from fnad.primitives.logic import bitwise_and, cast, less, less_equal, where
from fnad.primitives.shapes import reshaped
from fnad.random import uniform
from fnad.transforms.boundary import incoming


def linear(x: ArrayLike, weight: ArrayLike, bias: ArrayLike | None = None) -> ArrayLike:
    """`x @ weight.T + bias`, for `x[..., inputs]` and `weight[outputs, inputs]`."""
    x, weight, bias = promoted(x, weight, bias)
    if weight.ndim != 2 or x.shape[-1:] != weight.shape[1:]:
        raise ShapeError(
            "linear needs x[..., inputs] and weight[outputs, inputs], but their shapes are"
            f" {x.shape} and {weight.shape}."
        )
    if bias is not None:
        require_shape(bias, weight.shape[:1], "linear's bias")
    return result(affine(x, weight, bias), x.dtype)


def affine(x: Value, weight: Value, bias: Value | None) -> Value:
    """`linear`, for values whose shapes and dtypes are known to fit."""
    rows = unused_labels("jk", x.ndim - 1)
    y = contract(x, weight, spec=f"{rows}k,jk->{rows}j")
    return y if bias is None else y + bias


def dropout(key: ArrayLike, x: ArrayLike, rate: float = 0.5, training: bool = True) -> ArrayLike:
    """Zero each element with probability `rate`, and scale the rest up to keep the mean.

    `key` is from `fnad.random`. Without `training`, the result equals `x` and `key` is not read.
    """
    x, dtype = real_operand(x, "dropout")
    share = setting(rate, x.dtype, "The dropout rate", 0, 1)
    if not training:
        return result(x, dtype, x)
    # The dtype of the draw is fixed, so that a key drops the same elements in any precision.
    kept = incoming(uniform(key, x.shape, np.float32)) >= cast(share, np.dtype(np.float32))
    return result(where(kept, x * (1 / nonzero(1 - share)), 0), dtype)


def dot_product_attention(
    query: ArrayLike,
    key: ArrayLike,
    value: ArrayLike,
    bias: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    *,
    scale: float | None = None,
    is_causal: bool = False,
    query_seq_lengths: ArrayLike | None = None,
    key_value_seq_lengths: ArrayLike | None = None,
    local_window_size: int | tuple[int, int] | None = None,
    implementation: str | None = None,
) -> ArrayLike:
    """`softmax(scale * query @ key.T + bias) @ value`, for each head.

    The three arrays are `[..., length, heads, features]`. `key` and `value` may have fewer heads,
    each serving a group of the query's. `bias` and the boolean `mask` broadcast to
    `[..., heads, query length, key length]`. A query attends where `mask` is True, and with
    `is_causal` only to keys up to its own position; one that attends nowhere gives zeros. `scale`
    is `1 / sqrt(features)` by default.

    The two `seq_lengths` give, for each example, how many positions are not padding. With
    `local_window_size`, a number or a pair, a query attends only that far back and ahead. JAX's
    `implementation` changes nothing.
    """
    name = "dot_product_attention"
    (q, dtype), (k, _), (v, _) = (real_operand(x, name) for x in promoted(query, key, value))
    _require_attention_shapes(q, k, v)
    (*batch, queries, heads, features), (keys, groups) = q.shape, k.shape[-3:-1]
    if scale is None:
        scale = 1 / math.sqrt(max(features, 1))
    q = q * setting(scale, q.dtype, "The scale of attention")
    q = reshaped(q, (*batch, queries, groups, heads // groups, features))
    b = unused_labels("tsghf", len(batch))
    grouped = contract(q, k, spec=f"{b}tghf,{b}sgf->{b}ghts")
    scores = reshaped(grouped, (*batch, heads, queries, keys))
    if bias is not None:
        bias = cast(_additive(incoming(bias)), q.dtype)
        require_broadcast(bias, scores.shape, "The bias of attention")
        scores = add(scores, bias)
    masks = [] if mask is None else [mask_operand(mask, scores.shape, "The mask of attention")]
    asking, asked = np.arange(queries)[:, None], np.arange(keys)
    if is_causal:
        masks.append(less_equal(asked, asking))
    if local_window_size is not None:
        back, ahead = np.broadcast_to(local_window_size, 2)
        masks += [less_equal(asking - back, asked), less_equal(asked, asking + ahead)]
    for positions, lengths in ((asking, query_seq_lengths), (asked, key_value_seq_lengths)):
        if lengths is not None:
            require_broadcast(lengths := incoming(lengths), tuple(batch), "A length of attention")
            masks.append(less(positions, reshaped(lengths, (*lengths.shape, 1, 1, 1))))
    mask = functools.reduce(bitwise_and, masks) if masks else None
    weights = reshaped(probabilities(scores, (scores.ndim - 1,), mask), grouped.shape)
    mixed = contract(weights, v, spec=f"{b}ghts,{b}sgf->{b}tghf")
    return result(reshaped(mixed, (*batch, queries, heads, v.shape[-1])), dtype)


def _additive(bias: Value) -> Value:
    if bias.dtype.kind in "bc":
        raise ArgumentError(f"The bias of attention is {bias.dtype}. Pass booleans as `mask`.")
    return bias


def _require_attention_shapes(q: Value, k: Value, v: Value) -> None:
    fits = (
        q.ndim == k.ndim >= 3
        and k.shape[:-1] == v.shape[:-1]
        and (*q.shape[:-3], q.shape[-1]) == (*k.shape[:-3], k.shape[-1])
        and k.shape[-2] > 0
        and q.shape[-2] % k.shape[-2] == 0
    )
    if not fits:
        raise ShapeError(
            "dot_product_attention needs query[..., T, N, F], key[..., S, K, F] and"
            f" value[..., S, K, V], where K divides N, but their shapes are {q.shape}, {k.shape}"
            f" and {v.shape}."
        )
