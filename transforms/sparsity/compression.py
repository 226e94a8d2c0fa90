"""The entries of a sparse Jacobian, from one derivative for each colour of columns or of rows."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from fnad.core.program import Program
from fnad.core.types import ArrayType, RealArray, Value
from fnad.primitives.gathering import gather
from fnad.primitives.logic import cast, equal
from fnad.primitives.masks import ended, seeded
from fnad.primitives.shapes import broadcasted, reshaped
from fnad.primitives.slicing import concatenate
from fnad.transforms.autodiff.pullbacks import record
from fnad.transforms.batching.trace import batch_values
from fnad.transforms.control.programs import per_program, with_tangents
from fnad.transforms.custom.rules import dense
from fnad.transforms.sparsity.colouring import column_colours, long_rows
from fnad.transforms.sparsity.dependence import pattern_of


@per_program
def linearised(program: Program) -> Program:
    """From the inputs and a tangent of the last, to the one result and its tangent."""
    moving = (False,) * (len(program.inputs) - 1) + (True,)
    return with_tangents(program, moving, (True,))[0]


@per_program
def jacobian_pattern(program: Program) -> sparse.csr_array:
    """Of a program's one result in its last input, both flattened."""
    return pattern_of(linearised(program))


@per_program
def _colours(program: Program) -> tuple[RealArray, RealArray, RealArray]:
    """Those of the columns and of the rows, or -1, and where each entry is among the passes."""
    pattern = jacobian_pattern(program)
    (m, n), is_long = pattern.shape, long_rows(pattern)
    rows, columns = np.repeat(np.arange(m), np.diff(pattern.indptr)), pattern.indices
    of_columns, of_rows = np.full(n, -1), np.full(m, -1)
    if not is_long.all():
        of_columns = column_colours(pattern[~is_long])
    of_rows[is_long] = column_colours(pattern[is_long].T)
    forward_size = (of_columns.max(initial=-1) + 1) * m
    forward, reverse = of_columns[columns] * m + rows, forward_size + of_rows[rows] * n + columns
    return of_columns, of_rows, np.where(is_long[rows], reverse, forward)


def _seeds(colours: RealArray, type_: ArrayType) -> Value:
    each = np.arange(colours.max() + 1).reshape(-1, *[1] * type_.ndim)
    return cast(equal(each, colours.reshape(type_.shape)), type_.dtype)


def jacobian_entries(program: Program, args: Sequence[Value]) -> Value:
    """The entries of `jacobian_pattern(program)` at `args`, in its order."""
    of_columns, of_rows, positions = _colours(program)
    x, (y,) = program.input_types[-1], program.output_types
    passes: list[Value] = [np.zeros(0, np.result_type(x.dtype, y.dtype))]

    def add(derivative: Value, seeds: Value) -> None:
        ((found, is_batched),) = batch_values(lambda seed: [derivative(seed)], [seeds], [True])  # type: ignore[operator]
        found = found if is_batched else broadcasted(found, (seeds.shape[0], *found.shape))
        passes.append(cast(reshaped(found, (found.size,)), passes[0].dtype))

    if of_columns.max(initial=-1) >= 0:
        add(lambda seed: ended(linearised(program)(*args, seeded(seed))[1]), _seeds(of_columns, x))  # type: ignore[arg-type]
    if of_rows.max(initial=-1) >= 0:
        recording = record(lambda x: program(*args[:-1], x), args[-1:], [True])
        add(lambda seed: dense(recording.gradients([seed]), args[-1:])[0], _seeds(of_rows, y))  # type: ignore[arg-type]
    joined = passes[-1] if len(passes) < 3 else concatenate(*passes[1:], axis=0)
    return gather(joined, positions, axes=(0,))
