"""Plain objects as models: as pytrees of dicts, for optimisers and files, and back again."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fnad.core import trees
from fnad.core.errors import ArgumentError
from fnad.core.trees import Tree
from fnad.transforms.frontend.state.structures import is_record, parts, with_parts
from fnad.transforms.objects import USUAL_LEAVES, is_inexact_number, is_users_object
from fnad.transforms.sparse_matrices import is_any_sparse


def is_model(leaf: Any) -> bool:
    """Whether it is an object of a user's class that is not registered, and wraps no function."""
    is_plain = is_users_object(leaf) and is_record(type(leaf)) and not is_any_sparse(leaf)
    return is_plain and "__wrapped__" not in attributes_of(leaf)


def attributes_of(model: Any) -> dict[str, Any]:
    return dict(parts(model) or {})


def as_dicts(
    tree: Tree, is_kept: Callable[[Any], bool] = is_inexact_number, within: tuple[int, ...] = ()
) -> Tree:
    """`tree`, with each model as a dict of its attributes, in which other leaves are None.

    `within` has the ids of the models that `tree` is a part of.
    """
    leaves, structure = trees.flatten_in_order(tree)
    if not within and (
        USUAL_LEAVES.issuperset(map(type, leaves)) or not any(map(is_model, leaves))
    ):
        return tree

    def converted(leaf: Any) -> Tree:
        if not is_model(leaf):
            return leaf if not within or is_kept(leaf) else None
        if id(leaf) in within:
            raise ArgumentError(
                f"A {type(leaf).__name__} refers to itself, so it is no tree of parameters."
                " Register its class with fnad.tree.register_node, leaving that reference out."
            )
        return as_dicts(attributes_of(leaf), is_kept, (*within, id(leaf)))

    return structure.unflatten(map(converted, leaves))


def refilled(tree: Tree, dicts: Tree) -> Tree:
    """A copy of `tree` and its models, with the leaves of `dicts` but for those that are None."""
    leaves, structure = trees.flatten_in_order(tree)

    def filled(old: Any, new: Tree) -> Any:
        if is_model(old) and not trees.flatten(new)[0]:
            return old
        if is_model(old):
            return with_parts(type(old), refilled(attributes_of(old), new))
        return old if new is None else new

    return structure.unflatten(map(filled, leaves, structure.flatten_up_to(dicts)))
