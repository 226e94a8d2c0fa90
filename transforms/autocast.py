"""`autocast`: a trace that runs matrix products and convolutions in half precision.

Each product is cast back, so no value changes its type. That is what keeps everything else in full
precision, and lets the same rewrite serve inside loops, branches and calls.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fnad.core import trees
from fnad.core.errors import ArgumentError
from fnad.core.primitive import Primitive
from fnad.core.program import Program, map_programs
from fnad.core.staging import stage
from fnad.core.tracing import Params, Trace, Tracer, resume
from fnad.core.trees import Tree
from fnad.core.types import DType, Value, is_float, type_of
from fnad.numpy.handles.convert import read
from fnad.primitives.contraction import contract
from fnad.primitives.convolution import convolution
from fnad.primitives.logic import cast
from fnad.transforms.boundary import (
    form_of,
    incoming,
    is_array_like,
    outgoing,
    transform,
)
from fnad.transforms.frontend.crossing import Crossing, guard_arrays, result_of
from fnad.transforms.tracebacks import Arguments, Result


class AutocastTracer(Tracer):
    """Wraps even a known value, as operations on plain arrays would run without being traced."""

    __slots__ = ("value",)

    def __init__(self, trace: Trace, value: Value) -> None:
        self.trace, self.value = trace, value
        self.shape, self.dtype = value.shape, value.dtype

    def primal(self) -> Value:
        return self.value

    def describe(self) -> str:
        return f"this {type_of(self)} is traced by autocast"


class AutocastTrace(Trace):
    def __init__(self, dtype: DType) -> None:
        super().__init__("autocast")
        self._dtype = dtype

    def join(self, value: Value) -> Value:
        return AutocastTracer(self, value) if is_float(value.dtype) else value

    def split(self, value: Value) -> Value:
        return value.value if type(value) is AutocastTracer and value.trace is self else value

    def apply(self, primitive: Primitive, args: Sequence[Any], params: Params) -> Any:
        values = list(map(self.split, args))
        with resume(self.parent):
            if primitive in (contract, convolution) and _is_wide(values[0].dtype):
                product = primitive(*[cast(x, self._dtype) for x in values], **params)
                return self.join(cast(product, values[0].dtype))
            out: Any = primitive(*values, **_rewritten_params(params, self._dtype))
        return list(map(self.join, out)) if primitive.multiple_results else self.join(out)


def _rewritten(program: Program, dtype: DType) -> Program:
    def replay(*inputs: Value) -> list[Value]:
        with AutocastTrace(dtype) as trace:
            return list(map(trace.split, program(*inputs)))

    key = AutocastTrace, dtype
    if key not in program.derived:
        program.derived[key] = stage(replay, program.input_types, "autocast")[0]
    return program.derived[key]  # type: ignore[no-any-return]


def _rewritten_params(params: Params, dtype: DType) -> Params:
    """With `autocast` in each program. A parameter that holds some has a `map_programs` method."""
    rewrite = lambda program: _rewritten(program, dtype)
    return {
        name: param.map_programs(rewrite) if hasattr(param, "map_programs") else param
        for name, param in map_programs(rewrite, params).items()
    }


def _is_wide(dtype: DType) -> bool:
    return is_float(dtype) and dtype.itemsize > 2


def _half_precision(dtype: Any) -> DType:
    if isinstance(dtype, str) and dtype == "bfloat16":
        import ml_dtypes  # noqa: F401  (Importing it registers the dtype with NumPy.)
    try:
        found: DType | None = np.dtype(dtype)
    except TypeError:
        found = None
    if found is None or not is_float(found) or _is_wide(found):
        raise ArgumentError(f"autocast needs the dtype float16 or bfloat16, but got {dtype!r}.")
    return found


@transform
def autocast(fun: Callable[Arguments, Result], dtype: Any) -> Callable[Arguments, Result]:
    """Run the matrix products and convolutions of `fun` in `dtype`: float16 or bfloat16.

    Their operands and results are rounded to `dtype`, in derivatives too, and their sums are taken
    in float32. All other operations keep their precision, and every result and gradient keeps its
    dtype. A product of constants alone may be left in full precision.
    """
    dtype = _half_precision(dtype)

    def call(*args: Any, **kwargs: Any) -> Tree:
        leaves, structure = trees.flatten_in_order((args, kwargs))
        floats = {i: incoming(x) for i, x in enumerate(leaves) if _is_float_array(x)}
        with AutocastTrace(dtype) as trace, Crossing(trace.split) as crossing:
            copy: Any = structure.unflatten(
                crossing.argument(trace.join(floats[i]), form_of(x), x)
                if i in floats
                else guard_arrays(x)
                for i, x in enumerate(leaves)
            )
            crossing.copies.append(((args, kwargs), copy))
            results, structure = trees.flatten_in_order(result_of(fun, *copy[0], **copy[1]))
            arrays = {i: x for i, x in enumerate(results) if _has_numeric_dtype(x)}
            values = [trace.split(read(x)) for x in arrays.values()]
        for i, x in zip(arrays, outgoing(values, map(form_of, arrays.values()), held=leaves)):
            results[i] = x
        crossing.deliver()
        return structure.unflatten(results)

    return call


def _has_numeric_dtype(leaf: Any) -> bool:
    return is_array_like(leaf) and hasattr(leaf, "dtype")


def _is_float_array(leaf: Any) -> bool:
    return _has_numeric_dtype(leaf) and is_float(leaf.dtype)
