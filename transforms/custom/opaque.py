"""Runs a function that cannot be traced, on real arrays of its own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fnad.core import trees
from fnad.core.errors import ArgumentError, TracedValueError, UnsupportedError
from fnad.core.tracing import EVAL, context, resume
from fnad.core.trees import Structure, Tree
from fnad.core.types import ArrayType, Value, type_of
from fnad.numpy.handles.convert import read
from fnad.numpy.handles.plain import same_bits
from fnad.primitives.logic import cast
from fnad.transforms.boundary import Form, is_array_like
from fnad.transforms.custom.calls import Call, any_traced, as_argument, as_private
from fnad.transforms.custom.closures import Closure
from fnad.transforms.custom.definition import CLOSED_OVER, not_differentiable
from fnad.transforms.custom.eager import Run, Saved, SavedRun

Results = tuple[list[ArrayType], Structure]


def declared_results(call: Call, operands: Sequence[Value]) -> Results:
    """The types of the results, as `out_like` gives them."""
    out_like = call.definition.out_like
    leaves, structure = trees.flatten_in_order(out_like and out_like(*call.arguments(operands)))
    if out_like is None or not all(map(is_array_like, leaves)):
        raise ArgumentError(
            f"The opaque function {call.name} needs out_like, to know its results' shapes without"
            " running: an array for each result, or a function of the arguments that gives those,"
            " such as out_like=lambda x: x."
        )
    return list(map(type_of, leaves)), structure


class OpaqueRun(SavedRun):
    """A run of an opaque forward. Its results are held to `declared`, if that is given."""

    def __init__(self, call: Call, operands: Sequence[Value], declared: Results | None) -> None:
        self._declared = declared
        super().__init__(call, operands)

    def _forward(self, values: Sequence[Value]) -> tuple[list[Any], Tree, Tree]:
        call = self.call
        given = call.present(values, as_private)
        try:
            with resume(EVAL):
                result, saved = call.run_forward(given, values)
        except (TracedValueError, UnsupportedError):
            if Closure(call.definition.forward).tracers:
                raise not_differentiable(call.name, CLOSED_OVER) from None
            raise
        self.outs, self.structure = call.read_known_result(result)
        if self._declared:
            self._conform(result, *self._declared)
        # An argument that the function wrote to is an input no longer.
        for i, original in enumerate(call.present(values, lambda value, _: value)):
            is_array = i in call.forms and given[i].__class__ is np.ndarray
            if is_array and not same_bits(given[i], original):
                given[i] = object()
        return given, result, saved

    def _conform(self, result: Tree, types: list[ArrayType], structure: Structure) -> None:
        if trees.flatten(result)[1] == trees.flatten(structure.unflatten(types))[1]:
            pairs = zip(map(read, structure.flatten_up_to(result)), types)
            self.structure = structure
            self.outs = [
                y.astype(t.dtype, copy=False) if np.can_cast(y.dtype, t.dtype, "same_kind") else y
                for y, t in pairs
            ]
        self.call.require_same_results(
            "its out_like", (self.structure, self.outs), (structure, types)
        )

    def _present(self, value: Value, form: Form) -> Any:
        return (as_private if context.trace.scope.is_plain else as_argument)(value, form)

    def _with_intermediates(self, args: Sequence[Value], outs: Sequence[Value]) -> Saved:
        return self._by_position(args, outs)

    def pull_back(
        self, needs: Sequence[bool], args: Sequence[Value], outs: Sequence[Value], gs: list[Value]
    ) -> list[Value]:
        return self._guarded(super().pull_back(needs, args, outs, gs), args)

    def jvp(self, tangents: Sequence[Value], *args: Value) -> Any:
        outs, found = super().jvp(tangents, *args)
        return outs, self._guarded(found, args)

    def _guarded(self, derivatives: list[Value], args: Sequence[Value]) -> list[Value]:
        """Make differentiating `derivatives` raise, if they hide a dependence on `args`."""
        if not (self._has_intermediates and any_traced(args)):
            return derivatives
        (zero,) = _HiddenDependence(self.name).apply(args)
        return [d if d is None else d - cast(zero, d.dtype) for d in derivatives]


class _HiddenDependence(Run):
    """A zero that depends on the operands, in a way that cannot be differentiated."""

    def __init__(self, name: str) -> None:
        self.name = name

    def evaluate(self, *args: Value) -> list[Value]:
        return [np.float64(0)]

    def vjp(self, needs: Sequence[bool], *args: Value) -> Any:
        return self.apply(args), self.jvp, [True]

    def jvp(self, tangents: Sequence[Value], *args: Value) -> Any:
        raise UnsupportedError(
            f"The opaque function {self.name} has no second derivative, as it saves an"
            " intermediate whose own derivative is unknown. Save only inputs and outputs, and"
            " compute the rest in the backward rule."
        )
