"""Policies for `checkpoint`, as in JAX. Each says which results are not to be computed again."""

from __future__ import annotations

from typing import Any

from fnad.core.primitive import Primitive
from fnad.primitives.contraction import contract, parse
from fnad.primitives.convolution import convolution
from fnad.primitives.shapes import tagged
from fnad.transforms.control.checkpointing import Policy

__all__ = [
    "checkpoint_dots",
    "checkpoint_dots_with_no_batch_dims",
    "dots_saveable",
    "dots_with_no_batch_dims_saveable",
    "everything_saveable",
    "nothing_saveable",
    "save_any_names_but_these",
    "save_anything_except_these_names",
    "save_from_both_policies",
    "save_only_these_names",
]


def everything_saveable(prim: Primitive, *types: Any, **params: Any) -> bool:
    """Repeat nothing."""
    return True


def nothing_saveable(prim: Primitive, *types: Any, **params: Any) -> bool:
    """Repeat everything, which is the default."""
    return False


def dots_saveable(prim: Primitive, *types: Any, **params: Any) -> bool:
    """Repeat no matrix product or convolution."""
    return prim in (contract, convolution)


def dots_with_no_batch_dims_saveable(prim: Primitive, *types: Any, **params: Any) -> bool:
    """Repeat no plain matrix product, but do repeat stacks of them, such as attention's scores."""
    return prim is contract and not parse(params["spec"]).batch


checkpoint_dots = dots_saveable
checkpoint_dots_with_no_batch_dims = dots_with_no_batch_dims_saveable


def save_only_these_names(*names_which_can_be_saved: str) -> Policy:
    """Save the values that `ad_checkpoint.checkpoint_name` has given one of these names."""
    return lambda prim, *_, **params: prim is tagged and params["tag"] in names_which_can_be_saved


def save_any_names_but_these(*names_not_to_save: str) -> Policy:
    """Save the values that have a name, unless it is one of these."""
    return lambda prim, *_, **params: prim is tagged and params["tag"] not in names_not_to_save


def save_anything_except_these_names(*names_not_to_save: str) -> Policy:
    """Save any value, unless it has one of these names."""
    return lambda prim, *_, **params: prim is not tagged or params["tag"] not in names_not_to_save


def save_from_both_policies(policy_1: Policy, policy_2: Policy) -> Policy:
    """Save what either policy would."""
    return lambda *args, **params: policy_1(*args, **params) or policy_2(*args, **params)
