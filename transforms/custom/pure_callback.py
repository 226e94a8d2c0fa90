"""`pure_callback`: a call of Python on NumPy arrays, which has no derivative."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fnad.backends.placement import all_moved, common_device, copied
from fnad.backends.registry import CPU
from fnad.core import trees
from fnad.core.errors import ArgumentError, ShapeError
from fnad.core.trees import Structure, Tree
from fnad.core.types import ArrayType, RealArray, Value, stacked_type, type_of
from fnad.transforms.boundary import (
    function_name,
    incoming,
    is_array_like,
    outgoing,
    require_arrays,
    require_callable,
)
from fnad.transforms.control.programs import Flags
from fnad.transforms.custom.callback import Callback, Types
from fnad.transforms.custom.primitive import CustomOp
from fnad.transforms.custom.rules import Refusal
from fnad.transforms.tracebacks import entry_point

_ONE_BY_ONE = (None, "sequential", "sequential_unrolled")
_ALL_AT_ONCE = ("expand_dims", "broadcast_all")


@dataclass(frozen=True, repr=False)
class HostFunction(Callback):
    """Calls `function` with copies of the operands, on the host."""

    function: Callable[[list[RealArray]], Tree]
    name: str
    takes: Sequence[ArrayType]
    gives: Sequence[ArrayType]
    structure: Structure
    vmap_method: str | None

    def types(self) -> Types:
        return list(self.takes), list(self.gives)

    def __call__(self, *args: Value) -> list[Value]:
        result = self.function([np.array(x) for x in all_moved(args, CPU)])
        try:
            outs = [np.asarray(y) for y in self.structure.flatten_up_to(result)]
        except ValueError as error:
            problem = f"The result of {self.name} does not fit result_shape_dtypes: {error}"
            raise ArgumentError(problem) from None
        for y, type_ in zip(outs, self.gives):
            if y.shape != type_.shape or not np.can_cast(y.dtype, type_.dtype, "same_kind"):
                raise ShapeError(
                    f"{self.name} returned {type_of(y)}, where result_shape_dtypes has {type_}."
                )
        converted = (copied(y).astype(t.dtype, copy=False) for y, t in zip(outs, self.gives))
        return all_moved(converted, common_device(args))

    def batched(self, flags: Flags, size: int) -> Callback:
        if self.vmap_method in _ONE_BY_ONE:
            return super().batched(flags, size)
        length = size if self.vmap_method == "broadcast_all" else 1

        def function(arrays: list[RealArray]) -> Tree:
            # Outer maps may have put their own axes first.
            return self.function(
                [
                    x if flag else _repeated(x, length, x.ndim - type_.ndim)
                    for x, type_, flag in zip(arrays, self.takes, flags)
                ]
            )

        takes = [stacked_type(t, size) if flag else t for t, flag in zip(self.takes, flags)]
        gives = [stacked_type(type_, size) for type_ in self.gives]
        return replace(self, function=function, takes=takes, gives=gives)


def _repeated(x: RealArray, length: int, axis: int) -> RealArray:
    return np.repeat(np.expand_dims(x, axis), length, axis)


@entry_point
def pure_callback(
    callback: Callable[..., Any],
    result_shape_dtypes: Tree,
    *args: Tree,
    vmap_method: str | None = None,
    **kwargs: Tree,
) -> Tree:
    """`callback(*args, **kwargs)`, which is never traced and always gets NumPy arrays.

    `result_shape_dtypes` is like its result, with an array or a `ShapeDtypeStruct` for each leaf.
    It should have no effects, as calls may be dropped or repeated. It has no derivative, unless it
    is wrapped in `custom_jvp` or `custom_vjp`.

    Under `vmap` it is called for each example in turn. With `vmap_method="broadcast_all"` it is
    called once, and each argument has the batch axis first. "expand_dims" is the same, except
    that the axis has length 1 in the arguments that are not mapped.
    """
    require_callable(callback, "pure_callback")
    if vmap_method not in (methods := _ONE_BY_ONE + _ALL_AT_ONCE):
        raise ArgumentError(f"vmap_method must be one of {methods}, but is {vmap_method!r}.")
    results, structure = trees.flatten_in_order(result_shape_dtypes)
    requirement = "pure_callback needs the shapes and dtypes of its results"
    require_arrays(results, structure, "result_shape_dtypes", requirement)
    leaves, arguments = trees.flatten_in_order((args, kwargs))
    numbers = {i: incoming(leaf) for i, leaf in enumerate(leaves) if is_array_like(leaf)}
    # The call outlives this trace, so it keeps none of the operands.
    places, operands = list(numbers), list(numbers.values())
    others = [None if i in numbers else leaf for i, leaf in enumerate(leaves)]

    def function(arrays: list[RealArray]) -> Tree:
        given = dict(zip(places, arrays))
        both: Any = arguments.unflatten(given.get(i, leaf) for i, leaf in enumerate(others))
        return callback(*both[0], **both[1])

    name = function_name(callback)
    takes, gives = list(map(type_of, operands)), list(map(type_of, results))
    program = HostFunction(function, name, takes, gives, structure, vmap_method).as_program(name)
    refusal = Refusal(
        f"The pure_callback of {name} has no derivative. Give it one with fnad.custom_jvp or"
        " fnad.custom_vjp, or call fnad.stop_gradient on its arguments."
    )
    op = CustomOp(name, program, ("",) * len(operands), refusal, len(results))
    return structure.unflatten(outgoing(op.apply(operands)))
