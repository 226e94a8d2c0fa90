"""The rule of an opaque call in a program: its derivative is a callback too.

What an opaque function saves is known only once it has run, so its backward rule cannot be traced
ahead of time. Instead a callback differentiates the call eagerly, when the operands have values.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import compress

from fnad.core.program import split
from fnad.core.types import Value
from fnad.primitives.masks import ended, seeded, through_foreign_rule
from fnad.primitives.shapes import or_zeros, stop_gradient
from fnad.transforms.autodiff.pullbacks import record
from fnad.transforms.control.programs import Flags, present, unpacked
from fnad.transforms.custom.callback import Callback, Looped, Types
from fnad.transforms.custom.calls import inexact, spread
from fnad.transforms.custom.primitive import CustomOp, Derivatives, PullbackFunction, Rule, Values
from fnad.transforms.custom.rules import dense, tangents_of


def callback_op(name: str, function: Callback, roles: tuple[str, ...]) -> CustomOp:
    """A differentiable call of `function`. `roles` are those of its leading operands."""
    program = function.as_program(name)
    roles += ("",) * (len(program.inputs) - len(roles))
    return CustomOp(name, program, roles, CallbackRule(function), len(program.outputs))


@dataclass(eq=False, repr=False)
class CallbackRule(Rule):
    """Differentiates a callback whose `function` can be differentiated on known values."""

    function: Callback

    def vjp(self, op: CustomOp, needs: Flags, args: Values) -> tuple[Values, PullbackFunction]:
        outs = op.apply(args)
        return outs, lambda gs: self.pull_back(op, needs, args, outs, dense(gs, outs))

    def pull_back(
        self, op: CustomOp, needs: Flags, args: Values, outs: Values, gs: Values
    ) -> Derivatives:
        return unpacked(_derivative(op, Pulled(self.function, needs), args, outs, gs), needs)

    def jvp(self, op: CustomOp, tangents: Derivatives, args: Values) -> tuple[Values, Derivatives]:
        outs, given = op.apply(args), [t for t in tangents if t is not None]
        found = _derivative(op, Pushed(self.function, present(tangents)), args, outs, given)
        return outs, spread(found, outs)

    def batch(self, op: CustomOp, batched: Flags, size: int) -> tuple[CustomOp, Flags]:
        looped = Looped(self.function, batched, size)
        return callback_op(op.name, looped, op.roles), (True,) * op.count


def _derivative(
    op: CustomOp, function: Callback, args: Values, outs: Values, given: Values
) -> Values:
    # It takes the results only so that it runs after the call, and can reuse what that saved.
    known, call = [*args, *map(stop_gradient, outs)], callback_op(op.name, function, op.roles)
    return through_foreign_rule(lambda *given: call.apply([*known, *given]), given)


@dataclass(frozen=True, repr=False)
class Pulled(Callback):
    """From the operands, results and cotangents of `inner` to the flagged operands' gradients."""

    inner: Callback
    flags: Flags

    def types(self) -> Types:
        takes, gives = self.inner.types()
        return takes + gives + inexact(gives, gives), list(compress(takes, self.flags))

    def __call__(self, *operands: Value) -> list[Value]:
        args, outs, gs = split(operands, *map(len, self.inner.types()))
        found = record(self.inner, args, self.flags).gradients(spread(gs, outs))
        return dense(list(compress(found, self.flags)), list(compress(args, self.flags)))


@dataclass(frozen=True, repr=False)
class Pushed(Callback):
    """From the operands, results and flagged operands' tangents of `inner` to its tangents."""

    inner: Callback
    flags: Flags

    def types(self) -> Types:
        takes, gives = self.inner.types()
        return takes + gives + list(compress(takes, self.flags)), inexact(gives, gives)

    def __call__(self, *operands: Value) -> list[Value]:
        args, outs, given = split(operands, *map(len, self.inner.types()))
        found = tangents_of(self.inner, args, list(map(seeded, unpacked(given, self.flags))))
        return list(map(or_zeros, map(ended, inexact(found, outs)), inexact(outs, outs)))
