"""Gives derivatives to what a solver has found, without looking at how it found that.

Each function here takes the solver's answer, and gives it back with a rule attached. The functions
that they are given close over nothing traced: that comes to them as `args` (see `operands.py`).
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fnad.core import trees
from fnad.core.errors import UnsupportedError
from fnad.core.primitive import Cotangent
from fnad.core.program import Program, Var, all_nodes, split
from fnad.core.trees import Tree
from fnad.core.types import ArrayType, Value, is_inexact, type_of
from fnad.primitives.control import Loop, loop
from fnad.primitives.logic import cast
from fnad.primitives.masks import through_foreign_rule
from fnad.primitives.shapes import broadcasted, full_like, or_zeros, stop_gradient
from fnad.transforms.autodiff.pullbacks import record
from fnad.transforms.boundary import form_of, outgoing
from fnad.transforms.control.programs import Flags, build, present
from fnad.transforms.custom.calls import any_traced
from fnad.transforms.custom.operands import Blanks, program_of, values_of_leaves
from fnad.transforms.custom.primitive import (
    CustomOp,
    Derivatives,
    LazyRule,
    PullbackFunction,
    Rule,
    Values,
)
from fnad.transforms.custom.rules import CodeRule, Refusal, dense, mapped, tangents_of

Function = Callable[..., Tree]
# A rule tries steps and sides that it then discards. Their overflows are not the user's.
_quietly = np.errstate(all="ignore")


@dataclass(eq=False, repr=False)
class ImplicitRule(Rule):
    """The results `x` are a root of `residual`, so `dx = -J⁻¹ dr`, where `dr` holds `x` fixed.

    `J` is the Jacobian in `x`. The rule reads `x` through its own call, and so serves every order.
    """

    # Of the operands and `x`.
    residual: Program
    # From the operands, `x` and some `r`, to `J⁻¹ r`.
    solve: Program
    # The same for the transpose of `J`, or why there is none. If None, `solve` is transposed.
    transposed_solve: Program | str | None
    # The residual has no slope in the operands after this many.
    n_moving: int

    @_quietly
    def jvp(self, op: CustomOp, tangents: Derivatives, args: Values) -> tuple[Values, Derivatives]:
        x, moving = op.apply(args), list(tangents[: self.n_moving])
        if not any(present(moving)):
            return x, [None] * len(x)
        fixed = [*args[self.n_moving :], *x]
        change = tangents_of(lambda *p: self.residual(*p, *fixed), args[: self.n_moving], moving)
        solve = functools.partial(self.solve, *args, *x)
        return x, [-dx for dx in through_foreign_rule(solve, list(map(or_zeros, change, x)))]

    def vjp(self, op: CustomOp, needs: Flags, args: Values) -> tuple[Values, PullbackFunction]:
        x = op.apply(args)

        @_quietly
        def pullback(cotangents: Sequence[Cotangent]) -> Sequence[Cotangent]:
            solve = lambda *g: self._transposed([*args, *x], g)
            weights = through_foreign_rule(solve, dense(cotangents, x))
            flags = [i < self.n_moving and needed for i, needed in enumerate(needs)]
            recording = record(lambda *p: self.residual(*p, *x), args, flags)
            return recording.pull_back([-w for w in weights])

        return x, pullback

    def _transposed(self, fixed: Values, g: Values) -> Values:
        if isinstance(self.transposed_solve, Program):
            return self.transposed_solve(*fixed, *g)
        if self.transposed_solve or _iterates_on(self.solve, self.solve.inputs[len(fixed) :]):
            raise UnsupportedError(self.transposed_solve or _ITERATES)
        zeros = [full_like(each, 0) for each in g]  # A linear map is its own derivative.
        linear = record(lambda *r: self.solve(*fixed, *r), zeros, [True] * len(g))
        return dense(linear.pull_back(g), g)

    def batch_parts(self, batched: Flags, count: int, size: int) -> Rule:
        x, back = (True,) * count, self.transposed_solve
        return ImplicitRule(
            mapped(self.residual, batched + x, size),
            mapped(self.solve, batched + x + x, size),
            mapped(back, batched + x + x, size) if isinstance(back, Program) else back,
            self.n_moving,
        )


_ITERATES = (
    "Reverse mode must transpose this tangent_solve, but it loops until it has converged."
    " Wrap that loop in fnad.lax.custom_linear_solve."
)


def _iterates_on(program: Program, inputs: Sequence[Var]) -> bool:
    """Whether the derivative in `inputs` goes through a loop that ends when it sees fit."""
    moving = set(inputs)
    for node in program.nodes:
        if node.primitive is stop_gradient or moving.isdisjoint(node.inputs):
            continue
        moving.update(node.outputs)
        loops = (each for each in all_nodes(Program((), [node], ())) if each.primitive is loop)
        if any(Loop.of(each).may_leave_early for each in loops):
            return True
    return False


class _SurrogateRule(CodeRule):
    """Its code is a solver of fnad's, which finds nearly the same answer."""

    @_quietly
    def jvp(self, op: CustomOp, tangents: Derivatives, args: Values) -> tuple[Values, Derivatives]:
        return super().jvp(op, tangents, args)

    def vjp(self, op: CustomOp, needs: Flags, args: Values) -> tuple[Values, PullbackFunction]:
        outs, pullback = super().vjp(op, needs, args)
        return outs, _quietly(pullback)


class _NoRule(Refusal):
    """Reverse mode raises. Forward mode cannot tell whether the result is used, and gives NaN."""

    def vjp(self, op: CustomOp, needs: Flags, args: Values) -> tuple[Values, PullbackFunction]:
        return Refusal(self.message).vjp(op, needs, args)

    def jvp(self, op: CustomOp, tangents: Derivatives, args: Values) -> tuple[Values, Derivatives]:
        outs = op.apply(args)
        return outs, [full_like(y, np.nan) if is_inexact(y.dtype) else None for y in outs]


def _types(tree: Tree) -> Tree:
    return trees.map_leaves(lambda leaf: type_of(values_of_leaves(leaf)[0]).declared, tree)


def _attach(name: str, answer: Tree, operands: Values, rule: Callable[[], Rule]) -> Tree:
    """`answer` as the result of a custom call, which takes `operands` and then the answer."""
    leaves, structure = trees.flatten(answer)
    values = values_of_leaves(leaves)
    if any_traced(operands):
        args = [*operands, *(stop_gradient(y) if is_inexact(y.dtype) else y for y in values)]
        inputs = [Var(type_of(x).declared) for x in args]
        identity = Program(inputs, (), inputs[len(operands) :])
        op = CustomOp(name, identity, ("",) * len(args), LazyRule(rule), len(values))
        values = op.apply(args)
    return structure.unflatten(outgoing(values, map(form_of, leaves)))


def _taking_answer(program: Program, position: int, types: Sequence[ArrayType]) -> Program:
    """`program` with unused inputs, at `position`, for the answer that the call is given."""
    before, after = split(program.inputs, position)
    return Program([*before, *map(Var, types), *after], program.nodes, program.outputs)


def _fitted(program: Program, types: Sequence[ArrayType]) -> Program:
    """`program` with its results cast and broadcast to `types`."""
    if program.output_types == list(types):
        return program

    def fitted(*args: Value) -> list[Value]:
        pairs = zip(program(*args), types, strict=True)
        cast_results = [(cast(y, type_.dtype), type_.shape) for y, type_ in pairs]
        return [y if y.shape == shape else broadcasted(y, shape) for y, shape in cast_results]

    return build(fitted, program.input_types)


def with_derivative_of(name: str, answer: Tree, function: Function, *args: Any) -> Tree:
    """`answer`, with the derivatives of `function(*args)`, which gives nearly the same."""
    (blanks, operands), types = Blanks.of(args), trees.flatten(_types(answer))[0]

    def rule() -> Rule:
        code = _fitted(program_of(function, blanks), types)
        return _SurrogateRule(_taking_answer(code, len(blanks.types), types))

    return _attach(name, answer, operands, rule)


def without_derivative(name: str, answer: Tree, message: str, *args: Any) -> Tree:
    """`answer`, which depends on `args` in a way that has no rule."""
    return _attach(name, answer, Blanks.of(args)[1], lambda: _NoRule(message))


def at_root(
    name: str,
    x: Tree,
    residual: Function,
    solve: Function,
    *args: Any,
    transposed_solve: Function | None = None,
    stationary: Sequence[Any] = (),
) -> Tree:
    """`x`, with the derivatives that it has as a root of `residual(x, *args, *stationary)`.

    `solve(x, r, *args, *stationary)` applies the inverse of the Jacobian in `x` to `r`. The
    residual must have no slope in `stationary`, whose derivatives then count only from the second
    order on.
    """
    (blanks, operands), model = Blanks.of((*args, *stationary)), _types(x)
    n_moving, types = len(Blanks(args).types), trees.flatten(model)[0]

    def part(function: Function, *models: Tree) -> Program:
        program = _fitted(program_of(function, blanks, *models), types)
        return _taking_answer(program, len(blanks.types), types)

    def rule() -> Rule:
        try:
            back: Any = transposed_solve and part(transposed_solve, model, model)
        except UnsupportedError as error:  # Forward mode can do without.
            back = str(error)
        return ImplicitRule(part(residual, model), part(solve, model, model), back, n_moving)

    return _attach(name, x, operands, rule)


@dataclass(frozen=True)
class LinearSystem:
    """A linear map `A`, and how to invert it and its adjoint. Each function takes `(x, *args)`.

    The `product` only serves for derivatives in `args`, so a constant map needs none.
    """

    name: str
    product: Function | None
    inverse: Function
    adjoint_inverse: Function

    def solve(self, b: Tree, *args: Any) -> Tree:
        """`A⁻¹ b`, which is differentiable in `b` and `args`, whatever `inverse` is made of."""
        return self.attach(self.inverse(b, *args), b, *args)

    def attach(self, x: Tree, b: Tree, *args: Any) -> Tree:
        """As `solve`, given its answer."""
        product = self.product or (lambda x, *_: x)
        return at_root(
            self.name,
            x,
            lambda x, b, *args: trees.map_leaves(np.subtract, product(x, *args), b),
            lambda x, r, b, *args: self.solve(r, *args),
            b,
            *args,
            transposed_solve=lambda x, r, b, *args: conjugated(self.adjoint().solve, r, *args),
        )

    def adjoint(self) -> LinearSystem:
        """The system of the conjugate transpose."""
        product = self.product and functools.partial(conjugated, transposed(self.product))
        return LinearSystem(self.name, product, self.adjoint_inverse, self.inverse)


def conjugated(function: Function, x: Tree, *args: Any) -> Tree:
    """Applies the transpose of a linear map given its adjoint, or the other way round."""
    conjugate = functools.partial(trees.map_leaves, np.conj)
    return conjugate(function(conjugate(x), *args))


def transposed(function: Function) -> Function:
    """The transpose of `function(x, *args)`, which is linear in `x` and gives a result like it."""

    def product(y: Tree, *args: Any) -> Tree:
        structure, values = trees.flatten(y)[1], values_of_leaves(y)
        on_values = lambda *x: values_of_leaves(function(structure.unflatten(outgoing(x)), *args))
        linear = record(on_values, [full_like(v, 0) for v in values], [True] * len(values))
        return structure.unflatten(outgoing(dense(linear.gradients(values), values)))

    return product
