"""Arithmetic on the leaves of parameters, gradients and states.

A gradient of None means that its parameter sits this step out: its update is None, and its part of
the state stays as it is. Half precision is worked on in float32.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

import fnad.tree
from fnad.core.errors import ArgumentError, DtypeError, ShapeError
from fnad.core.trees import Tree
from fnad.core.types import PYTHON_SCALARS, DType, is_inexact, real_dtype, type_of, widened
from fnad.numpy.handles.convert import ArrayLike
from fnad.optim import _trees as tree
from fnad.transforms.boundary import is_array_like
from fnad.transforms.models import attributes_of, is_model, refilled

# Booleans in a prefix of the parameters' tree, or a function from the parameters to such a tree.
Mask: TypeAlias = Tree | Callable[[Tree], Tree]


def _is_none(node: Tree) -> bool:
    return node is None


def map_present(function: Callable[..., ArrayLike], first: Tree, *rest: Tree) -> Tree:
    """`tree.map`, except that a None in `first` gives None, whatever `rest` has in its place."""
    return tree.map(
        lambda x, *others: None if x is None else function(x, *others),
        first,
        *rest,
        is_leaf=_is_none,
    )


def or_else(new: Tree, old: Tree) -> Tree:
    """`old`, with the leaves that `new` has in place of its own.

    Dicts keep the order that they have in `old`, as another order would make `jit` trace again.
    """
    filled = tree.map(lambda a, b: b if a is None else a, new, old, is_leaf=_is_none)
    return refilled(old, filled)


def restricted(values: Tree, model: Tree) -> Tree:
    """`values`, with None wherever `model` has None."""
    return map_present(lambda _, x: x, model, values)


def flags_of(mask: Mask, params: Tree) -> Tree:
    """What `mask` says of each parameter."""
    return _spread(mask(params) if callable(mask) and not is_model(mask) else mask, params)


def _spread(prefix: Tree, params: Tree) -> Tree:
    """The flags of a model are an object like it, or a dict by the names of its parameters."""
    if is_model(params) and (is_model(prefix) or isinstance(prefix, dict)):
        flags = attributes_of(prefix) if is_model(prefix) else prefix
        known = tree.map(lambda _: False, params)
        needed = {name for name, part in known.items() if tree.leaves(part)}
        if not needed <= flags.keys() <= known.keys():
            raise ArgumentError(
                f"The mask of a {type(params).__name__} needs a flag for each of {sorted(needed)},"
                f" but has {sorted(flags)}."
            )
        parts = attributes_of(params)
        spread = {name: _spread(flags[name], parts[name]) for name in needed}
        return known | {name: restricted(spread[name], known[name]) for name in needed}
    if fnad.tree.structure(prefix).is_leaf():
        return tree.map(lambda _: bool(prefix), params)
    return fnad.tree.map(_spread, prefix, params, is_leaf=lambda node: node is not prefix)


def cast(x: ArrayLike, dtype: DType) -> ArrayLike:
    if type(x) in PYTHON_SCALARS:
        return np.array(x, dtype)[()]
    return x.astype(dtype, copy=False)


def wide(x: ArrayLike) -> ArrayLike:
    return cast(x, widened(type_of(x).dtype))


def copied(values: Tree) -> Tree:
    """For what is both kept in a state and held by the caller, who may write to it."""
    return tree.map(lambda x: np.copy(x)[()], values)


def times(factor: ArrayLike, x: ArrayLike) -> ArrayLike:
    """The product in the dtype of `x`, which a float64 factor would otherwise change."""
    return cast(factor, real_dtype(x.dtype)) * x


def scaled(factor: ArrayLike, values: Tree) -> Tree:
    return tree.map(lambda x: times(factor, x), values)


def averaged(decay: ArrayLike, old: Tree, new: Tree) -> Tree:
    """One step of an exponential moving average."""
    return map_present(lambda b, a: times(decay, a) + times(1 - decay, b), new, old)


def debiased(average: Tree, decay: ArrayLike, count: ArrayLike) -> Tree:
    """A moving average of `count` terms, scaled up to make up for its start at zero."""
    return scaled(1 / (1 - decay**count), average)


def chosen(condition: ArrayLike, if_true: Tree, if_false: Tree) -> Tree:
    def choose(a: ArrayLike, b: ArrayLike) -> ArrayLike:
        picked: ArrayLike = np.where(condition, a, b)
        return picked[()]

    return tree.map(choose, if_true, if_false)


def squared_magnitude(x: ArrayLike) -> ArrayLike:
    return x.real**2 + x.imag**2 if x.dtype.kind == "c" else x * x


def conjugate(x: ArrayLike) -> ArrayLike:
    return np.conj(x) if x.dtype.kind == "c" else x


def _double(x: ArrayLike) -> ArrayLike:
    """`x` in double precision: products of extreme gradients leave the range of float32."""
    return cast(x, np.result_type(widened(type_of(x).dtype), float))


def _total(terms: Tree) -> ArrayLike:
    return sum(map(np.sum, tree.leaves(terms)), np.float64(0))


def squared_norm(values: Tree) -> ArrayLike:
    return _total(tree.map(lambda x: squared_magnitude(_double(x)), values))


def inner(first: Tree, second: Tree) -> ArrayLike:
    """The real part of the inner product."""
    return _total(tree.map(lambda a, b: (conjugate(_double(a)) * _double(b)).real, first, second))


def real_precision(values: Tree) -> DType:
    """The dtype of a real number that sums up all the leaves."""
    dtypes = [real_dtype(widened(type_of(x).dtype)) for x in tree.leaves(values)]
    return np.result_type(np.float32, *dtypes)


def trainable(params: Tree) -> Tree:
    """The floating-point parameters in their working dtypes, and None for the others."""
    found = tree.map(lambda p: wide(p) if is_inexact(type_of(p).dtype) else None, params)
    if not tree.leaves(found) and (others := tree.leaves(params)):
        raise DtypeError(
            f"An optimiser needs floating-point parameters, but got only {type_of(others[0])}."
        )
    return found


def zeros(params: Tree, dtype_for: Callable[[DType], DType] = lambda dtype: dtype) -> Tree:
    return tree.map(lambda p: np.zeros_like(p, dtype_for(p.dtype))[()], trainable(params))


def matching(x: ArrayLike, model: ArrayLike | None) -> ArrayLike:
    """A gradient or an update in the working dtype of `model`, its parameter or its state."""
    if model is None:
        raise DtypeError(
            f"A {type_of(x)} was given for a parameter that has no state, as `init` did not get it"
            " as floating point. Give None in its place, or call `init` again."
        )
    if not is_array_like(model):
        raise ArgumentError(
            f"A {type_of(x)} was paired with a {type(model).__name__}. Gradients and updates must"
            " have the structure of the parameters."
        )
    if type_of(x).shape != type_of(model).shape:
        raise ShapeError(f"A parameter of type {type_of(model)} was paired with a {type_of(x)}.")
    if not is_inexact(dtype := type_of(model).dtype):
        raise DtypeError(
            f"An optimiser needs floating-point parameters, but one is {dtype}. To leave it alone,"
            " give None in place of its gradient."
        )
    return cast(x, widened(dtype))


def ascent(grads: Tree, models: Tree) -> Tree:
    """The direction of steepest ascent, which is the conjugate of what `grad` gives."""
    return map_present(lambda g, model: conjugate(matching(g, model)), grads, models)
