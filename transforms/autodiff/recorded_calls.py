"""Records a call of a user's function of pytrees, for `grad`, `vjp` and their like."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fnad.backends.placement import derivative_of
from fnad.core import trees
from fnad.core.trees import Structure, Tree
from fnad.core.types import Value, is_inexact
from fnad.numpy.handles.array import Array
from fnad.numpy.handles.convert import read
from fnad.numpy.handles.foreign import labelling_of, without_labels
from fnad.transforms.autodiff.arguments import (
    Aux,
    primal_values,
    require_inexact,
    separate_aux,
)
from fnad.transforms.autodiff.pullbacks import Recording, record
from fnad.transforms.autodiff.recording import ReverseTrace
from fnad.transforms.boundary import Function, outgoing, result_values
from fnad.transforms.frontend.crossing import Crossing
from fnad.transforms.objects import USUAL_LEAVES, flatten_objects, is_inexact_number


@dataclass(slots=True)
class RecordedCall:
    """A `Recording` whose inputs and outputs are the leaves of pytrees."""

    recording: Recording
    inputs: list[Value]
    input_structure: Structure
    outputs: list[Value]
    output_structure: Structure
    aux: Aux | None
    has_labels: bool

    def result(self) -> Tree:
        """The function's result, which must not share memory with what the tape holds."""
        return self.output_structure.unflatten(outgoing(self.outputs, held=self.outputs))

    def with_aux(self, *results: Any) -> tuple[Any, ...]:
        """`results`, followed by the auxiliary result if there is one."""
        return (*results, self.aux.result()) if self.aux else results

    def cotangents(self, seeds: Sequence[Value | None]) -> list[Any]:
        """The cotangent of each input: None for those that are not inexact."""
        slots, found = self.recording.input_slots, self.recording.gradients(seeds)
        dense = itertools.compress(zip(self.inputs, found), slots)
        leaves = outgoing(itertools.starmap(derivative_of, dense), held=seeds)
        if 0 in slots:
            results = iter(leaves)
            leaves = [next(results) if slot else None for slot in slots]
        return leaves

    def pull_back(self, seeds: Sequence[Value | None]) -> tuple[Tree, ...]:
        """The cotangents, in the structure of the arguments."""
        cotangents: Any = self.input_structure.unflatten(self.cotangents(seeds))
        return trees.map_leaves(_bare, cotangents) if self.has_labels else cotangents  # type: ignore[no-any-return]


def _bare(cotangent: Any) -> Any:
    """That of a Series or a DataArray is a plain array, to which positions and shapes apply."""
    return without_labels(cotangent) if hasattr(type(cotangent), "dtype") else cotangent


def record_call(
    trace: ReverseTrace,
    fun: Function,
    primals: tuple[Tree, ...],
    has_aux: bool,
    allow_int: bool = True,
) -> RecordedCall:
    """Run `fun(*primals)` under `trace`, differentiating all their inexact leaves.

    `fun` is called as it is, so it must take the user's function through `result_of` itself.
    """
    leaves, structure = trees.flatten(primals)
    kinds = set(map(type, leaves))
    has_labels = False
    if not kinds <= USUAL_LEAVES:
        has_labels = any(map(labelling_of, kinds))
        leaves, structure = flatten_objects(primals, is_inexact_number)
    inputs = primal_values(leaves, structure, trace.name, read)
    needs = [is_inexact(x.dtype) for x in inputs]
    if not (allow_int or all(needs)):
        require_inexact(inputs, structure, trace.name)
    out_structure, aux, crossing = trees.LEAF, None, None

    def on_values(*values: Value) -> list[Value]:
        nonlocal out_structure, aux, crossing
        with Crossing(lambda value: trace.split(value)[0]) as crossing:
            args = crossing.copy_of(primals, structure, leaves, values)
            result, extra = separate_aux(fun(*args), has_aux, trace.name)
            results = [result]
            if type(result) is not Array:
                results, out_structure = flatten_objects(result)
            aux = Aux(extra, trace) if has_aux else None
            return result_values(results, out_structure, trace.name)

    recording = record(on_values, inputs, needs, trace)
    assert crossing
    crossing.deliver()
    return RecordedCall(
        recording, inputs, structure, recording.outputs, out_structure, aux, has_labels
    )
