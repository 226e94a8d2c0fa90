"""Names for the values that a policy of `checkpoint` may choose, as in JAX."""

from __future__ import annotations

from fnad.core import trees
from fnad.core.errors import ArgumentError
from fnad.core.trees import Tree
from fnad.numpy.handles.convert import is_traced, read
from fnad.primitives.shapes import tagged
from fnad.transforms.boundary import form_of, outgoing

__all__ = ["checkpoint_name"]


def checkpoint_name(x: Tree, name: str) -> Tree:
    """The pytree `x`, under a name for `checkpoint_policies.save_only_these_names` and its like."""
    if not isinstance(name, str):
        raise ArgumentError(f"checkpoint_name needs a string as the name, but got {name!r}.")
    leaves, structure = trees.flatten_in_order(x)
    for i, leaf in enumerate(leaves):
        if is_traced(leaf):
            (leaves[i],) = outgoing([tagged(read(leaf), tag=name)], [form_of(leaf)])
    return structure.unflatten(leaves)
