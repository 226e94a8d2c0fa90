"""Rules for a call whose operands are known. They run as Python, and may branch on those."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from fnad.core import trees
from fnad.core.errors import FnadError, TracedValueError, UnsupportedError
from fnad.core.observing import observed
from fnad.core.tracing import EVAL, Trace, Tracer, resume, without_derivatives
from fnad.core.trees import Structure, Tree
from fnad.core.types import RealArray, Value, is_inexact
from fnad.numpy.handles.convert import read
from fnad.transforms.boundary import Form, form_of
from fnad.transforms.control.programs import Flags
from fnad.transforms.custom.calls import (
    Call,
    Present,
    Results,
    any_traced,
    as_argument,
    as_plain,
    as_value,
    cotangent_tree,
    is_array,
    raise_faults,
)
from fnad.transforms.custom.primitive import CustomOp, Derivatives, Values
from fnad.transforms.custom.rules import Backward, JvpRule, VjpRule

# What may be saved without hiding a dependence on the arguments.
_INERT = (bool, int, str, bytes, range, slice, type, np.dtype, type(...))


def call_with_jvp(call: Call, operands: Values) -> Results:
    """Call a function that has a JVP rule. Each enclosing derivative runs that for itself."""
    structure, count = trees.LEAF, len(operands)

    def evaluate(*args: Value) -> list[Value]:
        nonlocal structure
        with resume(EVAL), Trace(call.name):
            result = call.definition.result(*call.arguments(args))
        outs, structure = call.read_known_result(result)
        return list(observed(call.name, lambda: outs, args, call.leaves))

    def jvp(*args: Value) -> list[Value]:
        nonlocal structure
        with Trace(f"the rule of {call.name}"):
            outs, tangents, structure = call.run_jvp(args[:count], args[count:])
        return outs + tangents

    rule = JvpRule(jvp, *call.tangent_slots())
    return CustomOp(call.name, evaluate, call.roles, rule).apply(operands), structure


class Saved(NamedTuple):
    """What a forward saved. A leaf with a form is a value; the others are as the user left them."""

    leaves: list[Any]
    forms: list[Form | None]
    structure: Structure

    @classmethod
    def of(cls, tree: Tree, positions: dict[int, int]) -> Saved:
        """A leaf whose id is in `positions` is kept as that `_Position`, and not copied."""
        leaves, structure = trees.flatten_in_order(tree)
        forms = [form_of(x) if id(x) in positions or is_array(x) else None for x in leaves]
        kept = [
            _Position(positions[id(x)]) if id(x) in positions else read(x) if form else x
            for x, form in zip(leaves, forms)
        ]
        return cls(kept, forms, structure)

    def tree(self, present: Present) -> Tree:
        pairs = zip(self.leaves, self.forms)
        return self.structure.unflatten([present(x, form) if form else x for x, form in pairs])


class _Position(int):
    """Stands for a saved argument or result, so that each derivative can supply its own tracer."""


class ForwardRun(VjpRule):
    """One run of the user's forward on plain arrays, which serves every enclosing derivative."""

    def __init__(self, call: Call, operands: Values) -> None:
        self.call = call
        given, result, tree = self._run(list(map(without_derivatives, operands)))
        self.outs = outs = observed(call.name, lambda: self.outs, given)
        self.forward = lambda *args: outs
        returned = self.structure.flatten_up_to(result)
        positions = {id(leaf): len(given) + i for i, leaf in enumerate(returned)}
        self._saved = Saved.of(tree, positions | {id(given[i]): i for i in call.forms})
        settings = trees.flatten(call.assemble(given)[1])[0]
        known = set(map(id, [*given, *settings, *returned]))
        self._has_intermediates = not all(
            id(leaf) in known or _is_inert(leaf) for leaf in trees.flatten_in_order(tree)[0]
        )

    def _run(self, values: Values) -> tuple[list[Any], Tree, Tree]:
        """Find `outs`. Returns the leaves that the forward got, its result, and what it saved."""
        given = self.call.present(values, as_plain)
        result, saved = self.call.run_forward(given, values)
        self.outs, self.structure = self.call.read_known_result(result)
        return given, result, saved

    def results(self, operands: Values) -> Results:
        """The results, which the derivatives that trace `operands` follow by this rule."""
        op = CustomOp(self.call.name, self.forward, self.call.roles, self)
        return op.apply(operands), self.structure

    def backward(self, op: CustomOp, needs: Flags, args: Values, results: Values) -> Backward:
        is_higher = self._has_intermediates and any_traced(args)
        saved = self._rerun(args, results) if is_higher else self._by_position(args, results)
        gradients = lambda *gs: self._gradients(saved, as_argument, needs, args, gs)
        return Backward(gradients, (), range(len(args)))

    def _gradients(
        self, saved: Saved, present: Present, needs: Flags, args: Values, gs: Values
    ) -> Derivatives:
        name, cotangent = self.call.name, cotangent_tree(self.structure, self.outs, gs)
        run = lambda: self.call.run_backward(saved.tree(present), args, needs, cotangent)
        try:
            return raise_faults(observed(f"the backward rule of {name}", run, saved.leaves, gs))
        except TypeError as error:
            if isinstance(error, FnadError) or not any_traced([*gs, *saved.leaves]):
                raise
            raise TracedValueError(  # A compiled library refuses a traced array in its own words.
                f"The backward rule of {name} cannot be traced, as forward mode and higher"
                f" derivatives need: {error}"
            ) from error

    def _by_position(self, args: Values, outs: Values) -> Saved:
        """What the forward saved, with the derivatives that trace `args` and `outs`."""
        known = [*self.call.present(args, as_value), *outs]
        leaves = [known[x] if type(x) is _Position else x for x in self._saved.leaves]
        return self._saved._replace(leaves=leaves)

    def _rerun(self, args: Values, outs: Values) -> Saved:
        """Run the forward on tracers, so that intermediates differentiate through its code."""
        result, tree = self.call.run_forward(self.call.present(args, as_argument), args)
        again = self.call.read_result(result)[0]
        if len(again) != len(outs) or not all(map(_agree, again, self.outs)):
            raise UnsupportedError(
                f"A higher derivative ran the forward of {self.call.name} again, to follow what it"
                " saves, and got another result. Pass its random numbers in as an argument."
            )
        # A saved result differentiates by the rule, and not through the code that just ran.
        by_rule = dict(zip(map(id, again), outs)) | {id(arg): arg for arg in args}
        saved = Saved.of(tree, {})
        return saved._replace(leaves=[by_rule.get(id(x), x) for x in saved.leaves])


def _is_inert(leaf: Any) -> bool:
    return not is_inexact(leaf.dtype) if is_array(leaf) else isinstance(leaf, _INERT)


def _agree(traced: Value, first: RealArray) -> bool:
    """Whether two runs gave one result, up to rounding. An unknown one is taken on trust."""
    again: RealArray = without_derivatives(traced)
    if isinstance(again, Tracer) or again.shape != first.shape or not first.size:
        return bool(again.shape == first.shape)
    with np.errstate(all="ignore"):
        return not (abs(again * 1.0 - first) > 1e-3 * abs(first * 1.0).max() + 1e-9).any()
