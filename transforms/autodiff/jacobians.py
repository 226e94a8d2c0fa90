"""Whole Jacobians and Hessians: a derivative mapped over a basis."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from fnad.core import trees
from fnad.core.errors import DtypeError
from fnad.core.trees import Structure, Tree
from fnad.core.types import Shape, Value, is_inexact, type_of
from fnad.numpy.handles.array import Array
from fnad.numpy.handles.convert import read
from fnad.primitives.logic import cast, equal
from fnad.primitives.regions import slice_along
from fnad.primitives.shapes import move_axis, reshaped
from fnad.transforms.autodiff.arguments import (
    Argnums,
    primal_values,
    require_inexact,
    select_arguments,
)
from fnad.transforms.autodiff.derivatives import jvp
from fnad.transforms.autodiff.recorded_calls import record_call
from fnad.transforms.autodiff.recording import ReverseTrace
from fnad.transforms.batching.vmap import require_chunk_size, vmap
from fnad.transforms.boundary import incoming, leaf_name, outgoing, transform
from fnad.transforms.objects import flatten_objects, is_inexact_number
from fnad.transforms.tracebacks import Arguments


def _spans(models: Sequence[Value]) -> Iterator[tuple[int, int]]:
    return itertools.pairwise(itertools.accumulate((x.size for x in models), initial=0))


def _unit_vector(position: Any, models: Sequence[Value]) -> list[Value]:
    """Arrays like `models`, all zero but for the element at `position`, counting through them."""
    return [
        cast(equal(read(position), np.arange(*span).reshape(x.shape)), x.dtype)
        for x, span in zip(models, _spans(models))
    ]


def _positions(models: Sequence[Value]) -> Value:
    return np.arange(sum(x.size for x in models))


def _block_of_columns(columns: Value, span: tuple[int, int], shape: Shape) -> Value:
    """The columns in `span`, which belong to an argument of `shape`, with its axes last."""
    own = move_axis(slice_along(columns, 0, slice(*span)), 0, columns.ndim - 1)
    return reshaped(own, columns.shape[1:] + shape)


def _block_of_rows(rows: Value, span: tuple[int, int], shape: Shape) -> Value:
    return reshaped(slice_along(rows, 0, slice(*span)), shape + rows.shape[1:])


def _require_domain(
    values: Sequence[Value], structure: Structure, holomorphic: bool, name: str, side: str
) -> None:
    for position, value in enumerate(values):
        if not is_inexact(value.dtype) or (value.dtype.kind == "c") != holomorphic:
            cure = "For a function that is not holomorphic, use fnad.jvp or fnad.vjp."
            raise DtypeError(
                f"{name} with holomorphic={holomorphic} cannot take {type_of(value)} among its"
                f" {side}, as {leaf_name(structure, position, side)} is. "
                + (cure if is_inexact(value.dtype) else "It must be floating-point.")
            )


def _nested(
    blocks: Sequence[Sequence[Value | None]], outer: Structure, inner: Structure, argnums: Argnums
) -> Tree:
    """The Jacobian as a pytree of results, each holding a pytree of arguments."""
    leaves = iter(outgoing([block for row in blocks for block in row if block is not None]))
    rows: Any = [inner.unflatten([x if x is None else next(leaves) for x in row]) for row in blocks]
    return outer.unflatten(rows if np.iterable(argnums) else [row[0] for row in rows])


class _AuxPastVmap:
    """Gets an auxiliary result out of `vmap`, which can return only arrays.

    The traced arrays are returned through `vmap`, and the other leaves wait here.
    """

    def arrays_of(self, tree: Tree) -> dict[int, Any]:
        self._leaves, self._structure = trees.flatten_in_order(tree)
        return {i: leaf for i, leaf in enumerate(self._leaves) if isinstance(leaf, Array)}

    def with_arrays(self, arrays: dict[int, Any]) -> Tree:
        return self._structure.unflatten(arrays.get(i, x) for i, x in enumerate(self._leaves))


@transform
def jacfwd(
    fun: Callable[Arguments, Any],
    argnums: Argnums = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    *,
    chunk_size: int | None = None,
) -> Callable[Arguments, Any]:
    """The Jacobian of `fun` by forward mode, which suits few inputs and many outputs.

    A block has the shape of a result followed by that of an argument. With `has_aux`, `fun`
    returns `(result, aux)`, and this gives `(jacobian, aux)`. With `chunk_size`, only that many
    columns are computed at a time.
    """
    require_chunk_size(chunk_size)

    def call(*args: Any, **kwargs: Any) -> Tree:
        selected, primals = select_arguments(fun, argnums, args, kwargs)
        leaves, structure = flatten_objects(primals, is_inexact_number)
        inputs = primal_values(leaves, structure, "jacfwd", incoming)
        require_inexact(inputs, structure, "jacfwd")
        _require_domain(inputs, structure, holomorphic, "jacfwd", "inputs")
        aux = _AuxPastVmap()

        def column(position: Any) -> Tree:
            direction: Any = structure.unflatten(_unit_vector(position, inputs))
            _, tangent, *extra = jvp(selected, primals, direction, has_aux)
            return tangent, aux.arrays_of(extra)

        columns, arrays = vmap(column, 0, (0, None), chunk_size=chunk_size)(_positions(inputs))
        stacks, out_structure = trees.flatten(columns)
        blocks = [
            [_block_of_columns(y, span, x.shape) for x, span in zip(inputs, _spans(inputs))]
            for y in map(incoming, stacks)
        ]
        jacobian = _nested(blocks, out_structure, structure, argnums)
        return (jacobian, *aux.with_arrays(arrays)) if has_aux else jacobian

    return call


@transform
def jacrev(
    fun: Callable[Arguments, Any],
    argnums: Argnums = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
    *,
    chunk_size: int | None = None,
) -> Callable[Arguments, Any]:
    """Like `jacfwd`, by reverse mode, which suits many inputs and few outputs. Chunks are rows.

    `allow_int` admits integer inputs, whose blocks are None.
    """
    require_chunk_size(chunk_size)

    def call(*args: Any, **kwargs: Any) -> Tree:
        selected, primals = select_arguments(fun, argnums, args, kwargs)
        run = record_call(ReverseTrace("jacrev"), selected, primals, has_aux, allow_int)
        _require_domain(run.outputs, run.output_structure, holomorphic, "jacrev", "results")
        row = lambda position: run.cotangents(_unit_vector(position, run.outputs))
        rows = vmap(row, chunk_size=chunk_size)(_positions(run.outputs))
        stacks = [x if x is None else incoming(x) for x in rows]
        blocks = [
            [x if x is None else _block_of_rows(x, span, y.shape) for x in stacks]
            for y, span in zip(run.outputs, _spans(run.outputs))
        ]
        jacobian = _nested(blocks, run.output_structure, run.input_structure, argnums)
        return run.with_aux(jacobian) if has_aux else jacobian

    return call


@transform
def hessian(
    fun: Callable[Arguments, Any],
    argnums: Argnums = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    *,
    chunk_size: int | None = None,
) -> Callable[Arguments, Any]:
    """The second derivatives of `fun`: `jacfwd` of `jacrev`."""
    first = jacrev(fun, argnums, has_aux, holomorphic, chunk_size=chunk_size)
    return jacfwd(first, argnums, has_aux, holomorphic, chunk_size=chunk_size)
