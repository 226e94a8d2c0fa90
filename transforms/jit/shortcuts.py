"""The quick way into a jitted function, for a call like the last one."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fnad.core import trees
from fnad.core.trees import Structure, Tree
from fnad.core.types import INDEX, Value
from fnad.numpy.handles.array import ARRAY
from fnad.numpy.handles.python_errors import is_near_overflow
from fnad.transforms.jit.conclusion import TracedCall
from fnad.transforms.signatures import (
    Fixed,
    Signature,
)


class Shortcut(NamedTuple):
    """Repeats the last call without working out a signature: the launcher checks the arrays."""

    structure: Structure
    is_fresh: Callable[[], bool]
    launch: Callable[[list[Any]], list[Value] | None]
    rebuild: Callable[[list[Value]], Tree]


def shortcut_for(
    staged: TracedCall, is_fresh: Callable[[], bool], launch: Any, arguments: Tree
) -> Shortcut | None:
    """It compares structures, and so cannot look into objects. It also needs a native `launch`."""
    results, captured = staged.results, staged.captured
    if not (launch and _stores_only_in_place(staged) and staged.shared_parts is None):
        return None
    leaves, structure = trees.flatten_in_order(arguments)
    if structure != staged.arguments.structure:
        return None
    if staged.stores:
        launch = _writing_in_place(launch, staged, staged.stores.outside_arrays)
    with_captured = (lambda leaves: launch(captured + leaves)) if captured else launch
    taking_leaves = _taking_leaves(with_captured, staged.arguments, leaves)
    is_all_arrays = len(results.dynamic) == len(results.leaves)
    rebuild = results.structure.unflatten if is_all_arrays else results.fill
    return taking_leaves and Shortcut(structure, is_fresh, taking_leaves, rebuild)


def _stores_only_in_place(staged: TracedCall) -> bool:
    """Whether the compiled code itself does all that the function does."""
    stores = staged.stores
    if stores is None:
        return True
    return not (stores.state or stores.result) and len(staged.written_inputs()) == len(
        stores.stores
    )


def _writing_in_place(launch: Any, staged: TracedCall, outside: list[Any]) -> Any:
    """The launcher sees whether written arguments overlap others, but not the `outside` arrays."""
    pairs = list(itertools.product(staged.written_inputs().values(), outside))
    n_results = len(staged.results.dynamic)

    def unless_shared(arrays: list[Any]) -> Any:
        for i, other in pairs:
            if np.may_share_memory(arrays[i], other):
                return None
        outs = launch(arrays)
        return outs and outs[:n_results]

    return unless_shared


def _taking_leaves(launch: Any, signature: Signature, leaves: list[Any]) -> Any:
    """`launch`, adapted to take the leaves of arguments like these, numbers and static ones too.

    It is None if the launcher's own checks could not tell when such arguments need another trace.
    """
    kinds = list(map(type, leaves))
    fixed = [(i, leaf) for i, leaf in enumerate(signature.leaves) if isinstance(leaf, Fixed)]
    dynamic = [(i, leaf) for i, leaf in enumerate(signature.leaves) if not isinstance(leaf, Fixed)]
    if any(leaf.form.order for _, leaf in dynamic):
        return None
    scalars = [(i, kinds[i], leaf.type.dtype) for i, leaf in dynamic if leaf.form.kind is not ARRAY]
    if any(kind is int and dtype != INDEX for _, kind, dtype in scalars):
        return None  # This integer is too large for int64, and the next may need another trace.
    if not fixed and not scalars:
        return launch

    def converting(leaves: list[Any]) -> Any:
        for i, kind, dtype in scalars:
            if type(leaves[i]) is not kind or (kind is int and is_near_overflow(leaves[i])):
                return None
            try:
                leaves[i] = np.array(leaves[i], dtype)
            except OverflowError:
                return None
        for i, leaf in reversed(fixed):
            given = leaves.pop(i)
            if given is not leaf.value and leaf != (Fixed(given) if type(given) is int else given):
                return None
        return launch(leaves)

    return converting
