"""The contract of a primitive, and the registry of them all."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias

from fnad.core.tracing import context
from fnad.core.traits import COSTLY
from fnad.core.types import DType, Operand, Value

Rule = Callable[..., Any]

PRIMITIVES: dict[str, Primitive] = {}


@dataclass(eq=False, repr=False)
class Primitive:
    """An operation with all its rules and traits. Calling it applies it under the current trace.

    Operands are arrays. Parameters are keywords: hashable, and known when tracing. Every rule but
    `forward` is written in primitives, so it can itself be differentiated, batched and compiled.
    None stands for a zero derivative.

    forward(xp, *args, **params)
        The result, from the array module `xp`.
    infer(*types, **params)
        The result's `ArrayType`. It raises if the operands do not fit.
    vjp(g, needs, out, *args, **params)
        One cotangent for each operand; those not in `needs` are ignored. The engine sums over
        broadcast axes and casts. A cotangent may be a `Patch`.
    jvp(tangents, out, *args, **params)
        The result's tangent. The engine broadcasts and casts.
    batch(batched, *args, **params)
        The result with a new leading axis, which the operands flagged in `batched` have too.
        A result without that axis is wrapped in `Unbatched`.

    A primitive with no derivative rules is piecewise constant. The traits tell the transforms and
    the compiler what they would otherwise have to know by its name.
    """

    multiple_results: ClassVar[bool] = False

    name: str
    _: KW_ONLY
    forward: Rule
    infer: Rule
    batch: Rule | None = None
    vjp: Rule | None = None
    jvp: Rule | None = None

    # --- Further rules, which only some primitives have.
    # `with_masks(masks, *args, **params)` is the result inside a derivative, with the mask of its
    # structural zeros: see `primitives/masks.py`. A sum or a move needs no rule for that, and any
    # other operation that has none is taken to mix all the elements.
    with_masks: Rule | None = None
    # Elementwise only: from the operands' dtypes (or Python scalar types) to the dtypes that they
    # are cast to, followed by the result's.
    signature: Callable[..., tuple[DType, ...]] | None = None
    # Given if some values make it raise. `safe_operands(choose, *args, **params)` is the operands
    # with each risky `x` replaced by `choose(x, harmless)`. `vmap` uses it for the examples that
    # do not take a branch, or have left a loop.
    safe_operands: Rule | None = None
    # `expand(*args, **params)` gives the result from other primitives, for a compiler to use.
    expand: Rule | None = None
    # On integer and boolean scalars: `affine(*forms, **params)` is the result's `Affine` form, or
    # None. If that is a constant or an operand's, the operation is not staged, and cannot raise.
    affine: Rule | None = None
    # Given if its result jumps or has a kink. On real operands, `switch(*args, **params)` is
    # smooth, and changes sign at those places. It is None if these parameters give none.
    switch: Rule | None = None

    # --- Traits of its shapes.
    # All its rules hold for operands with a `Length` in their shapes.
    takes_run_time_lengths: bool = False
    # Its last operands are the lengths of its result that `infer` gives as `RUN_TIME`.
    sized_by_operands: bool = False

    # --- Traits of its derivative.
    # `vjp` reads only the shapes and dtypes of inexact operands, which need not be kept.
    linear: bool = False
    # The operands that it takes elements from, if each element of the result is one of theirs or a
    # sum of them. It is then either `linear`, and `jvp` moves a mask as it does a tangent, or an
    # elementwise choice by value, as `maximum` is.
    moves: slice | None = None
    # Its derivative is a rule from outside, which may have effects and must run only once.
    has_foreign_rules: bool = False
    # Its result has a mask, which a constant could not hold. So staging does not fold it.
    begins_masks: bool = False

    # --- Traits of its use of time and memory.
    # Of a scalar operation in compiled code: the work for one element, in additions.
    cost: int = COSTLY
    # The backward pass of a loop computes its result again, which costs less than storing it.
    recomputed: bool = False
    # Its derivative looks for the result among the operands' elements, as that of `max` does. So a
    # saved result must not meet operands that were computed again, and perhaps rounded otherwise.
    picks: bool = False
    # It only rearranges its operand, so if nothing shares the result's cotangent, nothing shares
    # the operand's.
    rearranges: bool = False
    # With `donate=True` it may overwrite its first operand. Its `vjp` may overwrite `g`.
    overwrites: bool = False

    # --- Traits of how it runs.
    # It must run where it stands: it is never folded, merged, hoisted or dropped.
    has_effects: bool = False
    # Its results are those of its parameter `program`, which a compiler may put in its place.
    inlines: bool = False
    # Its forward rule calls a user's Python function, which may keep its operands or write to them.
    runs_user_code: bool = False

    def __post_init__(self) -> None:
        # This may replace an entry: if Ctrl-C stops an import, Python later runs the module again.
        PRIMITIVES[self.name] = self

    def __call__(self, *args: Operand, **params: Any) -> Value:
        return context.trace.apply(self, args, params)  # type: ignore[no-any-return]

    @property
    def is_differentiable(self) -> bool:
        """Whether it has derivative rules. It has them for both modes, or for neither."""
        return self.vjp is not None

    def with_rules(self, **rules: Rule) -> Self:
        """A stand-in that has these rules in place of its own, and is not registered."""
        stand_in = object.__new__(type(self))
        vars(stand_in).update(vars(self), **rules)
        return stand_in

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Callable[[str], Primitive], tuple[str]]:
        return _registered, (self.name,)


@dataclass(eq=False, repr=False, kw_only=True)
class MultiResultPrimitive(Primitive):
    """A primitive that gives a list. In its rules each `out`, `g` or result is a sequence too.

    If its derivative needs a forward pass of its own, as a loop's does to save residuals, it has
    these two rules in place of `vjp` and `jvp`:

    value_and_pullback(needs, *args, **params)
        `(out, pullback, active)`. `pullback(g)` gives the operands' cotangents, and `active` flags
        the results that depend on the needed operands.
    value_and_tangent(tangents, *args, **params)
        `(out, tangents of out)`.
    """

    multiple_results: ClassVar[bool] = True

    value_and_pullback: Rule | None = None
    value_and_tangent: Rule | None = None
    # Its `vjp` exchanges data with other processes, and takes `turn`: how many such operations
    # came before it on the tape. Processes compare turns, to notice if their tapes differ.
    communicates: bool = False

    def __call__(self, *args: Operand, **params: Any) -> list[Value]:  # type: ignore[override]
        return context.trace.apply(self, args, params)  # type: ignore[no-any-return]

    @property
    def is_differentiable(self) -> bool:
        return self.vjp is not None or self.value_and_pullback is not None

    def define(self, *, batch: Rule, value_and_pullback: Rule, value_and_tangent: Rule) -> None:
        """Add the rules that need a transform's engine, and so come from a higher layer."""
        self.batch = batch
        self.value_and_pullback, self.value_and_tangent = value_and_pullback, value_and_tangent


def _registered(name: str) -> Primitive:
    return PRIMITIVES[name]


class Unbatched(NamedTuple):
    """A result of a batching rule that is the same for the whole batch."""

    value: Value


class Unbatchable(Exception):
    """Raised by a batching rule if lengths differ between examples. They then run one by one."""


# A cotangent as the backward pass holds it. None is zero.
Cotangent: TypeAlias = "Value | None"


class Patch(NamedTuple):
    """A cotangent that is zero but for a part: `add_to(buffer, value)` adds it in place."""

    value: Value
    add_to: Callable[[Value, Value], Value]
