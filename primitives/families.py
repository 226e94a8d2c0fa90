"""The constructor for linear operations, and helpers for the rules of every family."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fnad.core.errors import DtypeError
from fnad.core.primitive import Cotangent, Patch, Primitive, Rule
from fnad.core.traits import FIRST_OPERAND
from fnad.core.types import ArrayType, Shaped, Value


def linear(name: str, *, transpose: Rule, moves_elements: bool = True, **rules: Any) -> Primitive:
    """An operation that is linear in its first operand; any others are indices.

    `transpose(g, x, *indices, **params)` is the first operand's cotangent, from `x`'s type alone.
    If the operation only `moves_elements` or sums them, the same rules serve boolean masks.
    """

    def vjp(
        g: Value, _: Any, out: Value, x: Value, *indices: Value, **params: Any
    ) -> list[Cotangent | Patch]:
        return [transpose(g, x, *indices, **params), *[None] * len(indices)]

    def jvp(tangents: Sequence[Value], out: Value, _: Value, *rest: Value, **params: Any) -> Value:
        return primitive(tangents[0], *rest, **params)

    if moves_elements:
        rules["moves"] = FIRST_OPERAND
    primitive = Primitive(name, vjp=vjp, jvp=jvp, linear=True, **rules)
    return primitive


def add_all(terms: Sequence[Value | None]) -> Value | None:
    """The sum of derivatives, of which None is zero."""
    present = [term for term in terms if term is not None]
    return sum(present[1:], present[0]) if present else None


def batch_size(batched: Sequence[bool], args: Sequence[Shaped]) -> int:
    return args[batched.index(True)].shape[0]


def require_same_dtype(name: str, *types: Shaped) -> None:
    if len({type_.dtype for type_ in types}) != 1:
        raise DtypeError(f"{name} needs one dtype, but got {', '.join(map(str, types))}")


def require_axes(axes: Sequence[int], type_: ArrayType) -> None:
    if len(set(axes)) != len(axes) or not all(0 <= axis < type_.ndim for axis in axes):
        raise np.exceptions.AxisError(f"axes {tuple(axes)} do not fit an array of type {type_}")
