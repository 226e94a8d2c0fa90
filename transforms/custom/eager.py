"""A call whose operands have values. The rules run as Python, and may branch on those."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fnad.core import trees
from fnad.core.errors import FnadError, TracedValueError, UnsupportedError
from fnad.core.observing import observed
from fnad.core.primitive import Cotangent, MultiResultPrimitive
from fnad.core.tracing import EVAL, Trace, Tracer, context, resume, without_derivatives
from fnad.core.trees import Structure, Tree
from fnad.core.types import ArrayType, Value, is_inexact, type_of
from fnad.numpy.handles.convert import read
from fnad.primitives.shapes import full_like
from fnad.transforms.autodiff.backward import unmasked
from fnad.transforms.boundary import Form, form_of
from fnad.transforms.custom import linearity
from fnad.transforms.custom.calls import (
    Call,
    Present,
    any_traced,
    as_argument,
    as_plain,
    cotangent_tree,
    faultless,
    inexact,
    is_array,
    spread,
)

# What may be saved without hiding a dependence on the arguments.
_INERT = (bool, int, str, bytes, range, slice, type, np.dtype, type(...))


class _Unlisted(MultiResultPrimitive):
    def __post_init__(self) -> None:
        """It never appears in a program, so nothing needs to find it by name."""


def _needs_values(*_: Any, name: str, run: Run) -> Any:
    raise UnsupportedError(f"This call of {name} was made on values, and cannot be staged now.")


_eager_call = _Unlisted(
    "custom_call",
    forward=lambda xp, *args, name, run: run.evaluate(*args),
    infer=_needs_values,
    batch=_needs_values,
    value_and_pullback=lambda needs, *args, name, run: run.vjp(needs, *args),
    value_and_tangent=lambda tangents, *args, name, run: run.jvp(tangents, *args),
)


class Run:
    """One call, with the forward and the joint rules of a primitive."""

    name: str

    def apply(self, args: Sequence[Value]) -> list[Value]:
        """The results, which the derivatives that trace `args` follow by the rule."""
        if not any_traced(args):
            return self.evaluate(*args)
        # A pullback may be under jit, but the call that it undoes is not.
        staging = linearity.outermost_staging()
        with resume(staging.parent if staging else context.trace):
            return _eager_call(*args, name=self.name, run=self)  # type: ignore[no-any-return]

    def evaluate(self, *args: Value) -> list[Value]:
        raise NotImplementedError

    def vjp(self, needs: Sequence[bool], *args: Value) -> Any:
        raise NotImplementedError

    def jvp(self, tangents: Sequence[Value], *args: Value) -> Any:
        raise NotImplementedError


class Saved(NamedTuple):
    """What a forward saved. A leaf with a form is a value; the others are as the user left them."""

    leaves: list[Any]
    forms: list[Form | None]
    structure: Structure

    @classmethod
    def of(cls, tree: Tree) -> Saved:
        leaves, structure = trees.flatten_in_order(tree)
        return cls(
            leaves, [form_of(leaf) if is_array(leaf) else None for leaf in leaves], structure
        )

    def tree(self, present: Present) -> Tree:
        pairs = zip(self.leaves, self.forms)
        return self.structure.unflatten([present(x, form) if form else x for x, form in pairs])


class SavedRun(Run):
    """A run of a forward rule on plain values, which serves every enclosing derivative."""

    def __init__(self, call: Call, operands: Sequence[Value]) -> None:
        self.call, self.name = call, call.name
        values = list(map(without_derivatives, operands))
        given, result, tree = self._forward(values)
        self.outs: list[Value] = observed(self.name, lambda: self.outs, given)
        # Saved inputs and outputs are remembered by position, as each derivative has its own.
        returned = self.structure.flatten_up_to(result)
        positions = {id(leaf): len(given) + i for i, leaf in enumerate(returned)}
        positions |= {id(given[i]): i for i in call.forms}
        self._saved = saved = Saved.of(tree)
        self._positions = [positions.get(id(leaf)) for leaf in saved.leaves]
        constants = set(map(id, [*given, *trees.flatten(call.assemble(given)[1])[0]]))
        self._has_intermediates = False
        for i, (leaf, position) in enumerate(zip(saved.leaves, self._positions)):
            if position is not None:
                saved.leaves[i], saved.forms[i] = None, form_of(leaf)
                continue
            self._has_intermediates |= id(leaf) not in constants and not _is_inert(leaf)
            saved.leaves[i] = read(leaf) if saved.forms[i] else leaf

    def _forward(self, values: Sequence[Value]) -> tuple[list[Any], Tree, Tree]:
        """Find `outs`. Returns the leaves that the forward got, its result, and what it saved."""
        given = self.call.present(values, as_plain)
        result, saved = self.call.run_forward(given, values)
        self.outs, self.structure = self.call.read_known_result(result)
        return given, result, saved

    def evaluate(self, *args: Value) -> list[Value]:
        return self.outs

    def vjp(self, needs: Sequence[bool], *args: Value) -> Any:
        outs = self.apply(args)

        def pullback(cotangents: Sequence[Cotangent]) -> list[Value]:
            return self.pull_back(needs, args, outs, inexact(list(map(unmasked, cotangents)), outs))

        return outs, pullback, [True] * len(outs)

    def pull_back(
        self, needs: Sequence[bool], args: Sequence[Value], outs: Sequence[Value], gs: list[Value]
    ) -> list[Value]:
        return self._backward(self._saved_for(args, outs), needs, args, gs)

    def jvp(self, tangents: Sequence[Value], *args: Value) -> Any:
        outs, needs = self.apply(args), [tangent is not None for tangent in tangents]
        saved, seeds = self._saved_for(args, outs), list[Value]()

        def rule(*gs: Value) -> list[Value]:
            gradients = self._backward(saved, needs, args, gs)
            seeds.extend(t for t, gradient in zip(tangents, gradients) if gradient is not None)
            return [gradient for gradient in gradients if gradient is not None]

        types = inexact(list(map(type_of, outs)), outs)
        program, fixed = linearity.stage_linear_part(rule, types, "forward mode")
        return outs, spread(
            linearity.tangents_from_backward(self.name, program, fixed, seeds), outs
        )

    def _backward(
        self, saved: Saved, needs: Sequence[bool], args: Sequence[Value], gs: Sequence[Value]
    ) -> list[Value]:
        cotangent = cotangent_tree(self.structure, self.outs, gs)
        run = lambda: self.call.run_backward(saved.tree(self._present), args, needs, cotangent)
        try:
            return faultless(observed(f"the backward rule of {self.name}", run, saved.leaves, gs))
        except TypeError as error:
            if isinstance(error, FnadError) or not any_traced([*gs, *saved.leaves]):
                raise
            raise TracedValueError(  # A compiled library refuses a traced array in its own words.
                f"The backward rule of {self.name} cannot be traced, as forward mode and higher"
                f" derivatives need: {error}"
            ) from error

    def _present(self, value: Value, form: Form) -> Any:
        return as_argument(value, form)

    def _saved_for(self, args: Sequence[Value], outs: Sequence[Value]) -> Saved:
        """What the forward saved, with the derivatives that trace `args` and `outs`."""
        if self._has_intermediates and any_traced(args):
            return self._with_intermediates(args, outs)
        return self._by_position(args, outs)

    def _by_position(self, args: Sequence[Value], outs: Sequence[Value]) -> Saved:
        known = [*self.call.present(args, lambda value, _: value), *outs]
        pairs = zip(self._saved.leaves, self._positions)
        return self._saved._replace(leaves=[x if i is None else known[i] for x, i in pairs])

    def _with_intermediates(self, args: Sequence[Value], outs: Sequence[Value]) -> Saved:
        """Run the forward again, so that what it saves differentiates through its code."""
        result, tree = self.call.run_forward(self.call.present(args, as_argument), args)
        again = self.call.read_result(result)[0]
        if len(again) != len(outs) or not all(map(_agree, again, self.outs)):
            raise UnsupportedError(
                f"A higher derivative ran the forward of {self.name} again, to follow what it"
                " saves, and got another result. Pass its random numbers in as an argument."
            )
        by_rule = dict(zip(map(id, again), outs)) | {id(arg): arg for arg in args}
        saved = Saved.of(tree)
        values = [read(leaf) if form else leaf for leaf, form in zip(saved.leaves, saved.forms)]
        return saved._replace(leaves=[by_rule.get(id(value), value) for value in values])


def _is_inert(leaf: Any) -> bool:
    return not is_inexact(leaf.dtype) if is_array(leaf) else isinstance(leaf, _INERT)


def _agree(again: Value, first: Value) -> bool:
    """Whether two runs gave one result, up to rounding. An unknown one is taken on trust."""
    again = without_derivatives(again)
    if isinstance(again, Tracer) or again.shape != first.shape or not first.size:
        return bool(again.shape == first.shape)
    with np.errstate(all="ignore"):
        return not (abs(again * 1.0 - first) > 1e-3 * abs(first * 1.0).max() + 1e-9).any()


class TangentRun(Run):
    """A call of a function with a JVP rule, which each enclosing derivative runs for itself."""

    structure: Structure

    def __init__(self, call: Call) -> None:
        self.call, self.name = call, call.name

    def evaluate(self, *args: Value) -> list[Value]:
        with resume(EVAL), Trace(self.name):
            result = self.call.definition.result(*self.call.arguments(args))
        outs, self.structure = self.call.read_known_result(result)
        return observed(self.name, lambda: outs, args, self.call.leaves)  # type: ignore[no-any-return]

    def _push(self, args: Sequence[Value], tangents: Sequence[Value]) -> tuple[list[Value], ...]:
        with Trace(f"the rule of {self.name}"):
            outs, found, self.structure = self.call.run_jvp(args, tangents)
        return outs, found

    def jvp(self, tangents: Sequence[Value], *args: Value) -> Any:
        outs, found = self._push(args, slot_tangents(tangents, *self.call.tangent_slots()))
        return outs, spread(found, outs)

    def vjp(self, needs: Sequence[bool], *args: Value) -> Any:
        slots, types = self.call.tangent_slots()
        rule = lambda *tangents: [y for part in self._push(args, tangents) for y in part]
        program, fixed = linearity.stage_linear_part(rule, types, "reverse mode")
        count = self.structure.num_leaves
        return linearity.pullback_from_jvp(self.name, program, fixed, count, slots)


def slot_tangents(
    tangents: Sequence[Value], slots: Sequence[int | None], types: Sequence[ArrayType]
) -> list[Value]:
    """What a JVP rule is given: in each slot its operand's tangent, or else zeros."""
    given = [None if operand is None else tangents[operand] for operand in slots]
    return [full_like(type_, 0) if t is None else t for t, type_ in zip(given, types)]
