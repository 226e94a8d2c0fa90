"""`map` and `leaves` of `fnad.tree`, for which a plain object is a dict of its parameters.

So a model needs no registering, and states and updates hold such dicts in its place.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fnad import tree
from fnad.core.trees import Tree
from fnad.transforms.models import as_dicts

_IsLeaf = Callable[[Any], bool] | None


def map(function: Callable[..., Any], *trees: Tree, is_leaf: _IsLeaf = None) -> Tree:
    return tree.map(function, *[as_dicts(each) for each in trees], is_leaf=is_leaf)


def leaves(values: Tree, is_leaf: _IsLeaf = None) -> list[Any]:
    return tree.leaves(as_dicts(values), is_leaf)
