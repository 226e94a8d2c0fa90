"""k-d trees. Which points are neighbours is a constant, and their distances are computed afresh."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import spatial

import fnad.numpy as fnp
from fnad.core.lengths import RUN_TIME
from fnad.core.types import INDEX, ArrayType
from fnad.numpy.handles.convert import concrete
from fnad.numpy.handles.known import unsupported
from fnad.scipy._counterparts.distances import minkowski
from fnad.scipy._counterparts.registry import replaces, replaces_each
from fnad.scipy._counterparts.solving import COUNT
from fnad.transforms.custom.host import LastResult, on_host

_NAME = "scipy.spatial.KDTree"


class Tree:
    """Stands for a tree of traced points, or for one of SciPy's that is asked about such points."""

    stands_for_data = True

    def __init__(self, data: Any, boxsize: Any = None, built: Any = None, **options: Any) -> None:
        self.data = fnp.array(data, float)
        (self.n, self.m), self.boxsize, last = self.data.shape, boxsize, LastResult()

        def build(data: Any, boxsize: Any) -> Any:
            return spatial.KDTree(data, boxsize=boxsize, **options)

        self._built: Callable[..., Any] = lambda *given: built or last(lambda: build(*given), given)

    def _ask(self, question: Any, like: Any, *args: Any) -> Any:
        built = self._built
        run = lambda data, boxsize, *args: question(built(data, boxsize), *args)
        return on_host(_NAME, run, like, self.data, self.boxsize, *args)

    def query(
        self, x: Any, k: Any = 1, eps: float = 0.0, p: float = 2.0, *rest: Any, **options: Any
    ) -> Any:
        """The distances to the nearest points, and their positions."""
        x, ranks = (
            fnp.asarray(x, float),
            () if np.ndim(k) == 0 and k == 1 else (np.size(k) if np.ndim(k) else int(k),),
        )
        ask = lambda tree, x, k, rest, options: tree.query(x, k, eps, p, *rest, **options)[1]
        found = self._ask(ask, ArrayType(x.shape[:-1] + ranks, INDEX), x, k, rest, options)
        gaps = (x[..., None, :] if ranks else x) - self.data[fnp.minimum(found, self.n - 1)]
        if self.boxsize is not None:
            box = fnp.asarray(self.boxsize, float)
            gaps = gaps - box * fnp.round(gaps / fnp.where(box > 0, box, np.inf))
        return fnp.where(found < self.n, minkowski(gaps, 0, p), np.inf)[()], found

    def query_pairs(
        self, r: Any, p: float = 2.0, eps: float = 0.0, output_type: str = "set"
    ) -> Any:
        """The pairs of points within `r`. Under `jit` and `vmap` they must be an "ndarray"."""
        if output_type != "ndarray":
            cure = "Ask for output_type='ndarray'."
            return self._known(cure).query_pairs(concrete(r, _NAME, cure), p, eps, output_type)

        def pairs(tree: Any, r: Any, *_: Any) -> Any:
            return tree.query_pairs(r, p, eps, output_type)

        count = self._ask(lambda *args: len(pairs(*args)), COUNT, r)
        size = count if type(count) is int else RUN_TIME
        return self._ask(pairs, ArrayType((size, 2), INDEX), r, fnp.zeros(count))

    def query_ball_point(self, x: Any, r: Any, *args: Any, **options: Any) -> Any:
        """Lists of the points within `r`, which only `grad` and its like can have."""
        cure = "Use query, or query_pairs with output_type='ndarray'."
        given = (concrete(each, f"{_NAME}.query_ball_point", cure) for each in (x, r))
        return self._known(cure).query_ball_point(*given, *args, **options)

    def _known(self, cure: str) -> Any:
        boxsize = None if self.boxsize is None else concrete(self.boxsize, _NAME, cure)
        return self._built(concrete(self.data, f"A list of neighbours from {_NAME}", cure), boxsize)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise unsupported(f"{_NAME}.{name}")


@replaces(spatial.KDTree, by_name=False)
@replaces(spatial.cKDTree, by_name=False)
def _tree(data: Any, leafsize: int = 16, **options: Any) -> Tree:
    return Tree(data, leafsize=leafsize, **options)


_QUERIES = "query", "query_ball_point", "query_pairs"


@replaces_each(
    *[getattr(kind, name) for kind in (spatial.KDTree, spatial.cKDTree) for name in _QUERIES],
    by_name=False,
)
def _query(method: Any, tree: Any, *args: Any, **options: Any) -> Any:
    return getattr(Tree(tree.data, tree.boxsize, tree), method.__name__)(*args, **options)
