"""Runs a function that cannot be traced, on real arrays of its own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fnad.backends.execution import RecentlyUsed
from fnad.core import trees
from fnad.core.errors import ArgumentError, MutationError, TracedValueError, UnsupportedError
from fnad.core.primitive import Cotangent
from fnad.core.tracing import EVAL, context, resume, without_derivatives
from fnad.core.trees import Structure, Tree
from fnad.core.types import ArrayType, RealArray, Value, type_of
from fnad.numpy.handles.convert import read
from fnad.numpy.handles.plain import same_bits
from fnad.primitives.logic import cast
from fnad.transforms.boundary import is_array_like
from fnad.transforms.control.programs import Flags
from fnad.transforms.custom.callback import Callback, Types
from fnad.transforms.custom.callback_rule import CallbackRule
from fnad.transforms.custom.calls import (
    Call,
    any_traced,
    any_unknown,
    as_argument,
    as_private,
    as_value,
)
from fnad.transforms.custom.closures import Closure
from fnad.transforms.custom.definition import CLOSED_OVER, not_differentiable
from fnad.transforms.custom.eager import ForwardRun
from fnad.transforms.custom.primitive import CustomOp, Derivatives, PullbackFunction, Values
from fnad.transforms.custom.rules import Backward, Refusal, dense

Declared = tuple[list[ArrayType], Structure]

# Recent runs are kept up to about this size, so that a derivative need not repeat them.
_MOST_BYTES_KEPT = 16 << 20
_BYTES_PER_RUN = 4096


def declared_results(call: Call, operands: Values) -> Declared:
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


class OpaqueRun(ForwardRun):
    """A run of an opaque forward. Its results must have the `declared` types, if given."""

    def __init__(self, call: Call, operands: Values, declared: Declared | None) -> None:
        self._declared = declared
        super().__init__(call, operands)

    def _run(self, values: Values) -> tuple[list[Any], Tree, Tree]:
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
        # If the function wrote to an argument and saved it, that counts as an intermediate.
        for i, original in enumerate(call.present(values, as_value)):
            is_array = i in call.forms and given[i].__class__ is np.ndarray
            if is_array and not same_bits(given[i], original):
                given[i] = object()
        return given, result, saved

    def _conform(self, result: Tree, types: list[ArrayType], structure: Structure) -> None:
        """Give the results the declared order and dtypes, or raise if they do not fit those."""
        if trees.flatten(result)[1] == trees.flatten(structure.unflatten(types))[1]:
            outs: list[RealArray] = list(map(read, structure.flatten_up_to(result)))
            self.structure = structure
            self.outs = [
                y.astype(t.dtype, copy=False) if np.can_cast(y.dtype, t.dtype, "same_kind") else y
                for y, t in zip(outs, types)
            ]
        self.call.require_same_results(
            "its out_like", (self.outs, self.structure), (types, structure)
        )

    def backward(self, op: CustomOp, needs: Flags, args: Values, results: Values) -> Backward:
        def gradients(*gs: Value) -> Derivatives:
            present = as_private if context.trace.scope.is_plain else as_argument
            found = self._gradients(self._by_position(args, results), present, needs, args, gs)
            if not (self._has_intermediates and any_traced(args)):
                return found
            # The gradients depend on the operands through intermediates, in a way that is unknown.
            # A factor of one stands for that dependence, and raises if it is differentiated.
            refusal = Refusal(
                f"The opaque function {op.name} has no second derivative, as it saves an"
                " intermediate whose own derivative is unknown. Save only inputs and outputs, and"
                " compute the rest in the backward rule."
            )
            (one,) = CustomOp(op.name, lambda *_: [read(1.0)], op.roles, refusal).apply(args)
            return [g if g is None else g * cast(one, g.dtype) for g in found]

        return Backward(gradients, (), range(len(args)))

    def vjp(self, op: CustomOp, needs: Flags, args: Values) -> tuple[Values, PullbackFunction]:
        outs, directly = super().vjp(op, needs, args)

        def pullback(cotangents: Sequence[Cotangent]) -> Sequence[Cotangent]:
            try:
                return directly(cotangents)
            except (TracedValueError, UnsupportedError, MutationError):
                if not any_unknown(gs := dense(cotangents, outs)):
                    raise
            # The rule cannot be traced, and jit or vmap hides the cotangents. So call it back.
            site = Site(self.call, (list(map(type_of, outs)), self.structure))
            site.runs.put(_content(args), self)
            return CallbackRule(site).pull_back(op, needs, args, outs, gs)

        return outs, pullback


class Site(Callback):
    """One call of an opaque function in a program, and its recent runs."""

    def __init__(self, call: Call, declared: Declared) -> None:
        self.call, self.declared = call, declared
        size = _BYTES_PER_RUN + sum(type_.nbytes for type_ in call.operand_types + declared[0])
        self.runs: RecentlyUsed[OpaqueRun] = RecentlyUsed(1 + _MOST_BYTES_KEPT // size)

    def types(self) -> Types:
        return self.call.operand_types, self.declared[0]

    def __call__(self, *args: Value) -> list[Value]:
        # Operands are traced only by a derivative's callback, which comes after the plain call.
        run = self.runs.get(_content(args)) if any_traced(args) else None
        if run is None:
            run = OpaqueRun(self.call, args, self.declared)
            self.runs.put(_content(args), run)
        return run.results(args)[0]


def _content(operands: Values) -> tuple[bytes, ...]:
    arrays: list[RealArray] = list(map(without_derivatives, operands))
    return tuple(array.tobytes() for array in arrays)
