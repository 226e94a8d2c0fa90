"""`fnad.tree` and `fnad.tree_util` do what JAX's do."""

import collections
import dataclasses
import functools
import inspect
import operator
import pickle

import numpy as np
import pytest
import safetensors.numpy

import fnad
from fnad import tree, tree_util
from fnad.errors import ArgumentError
from fnad.tree_util import Partial

Point = collections.namedtuple("Point", "x y")


def example(util):
    """A pytree with every kind of node, whose classes are registered with the module `util`."""

    @dataclasses.dataclass
    class Pair:
        first: object
        second: object

        def tree_flatten(self):
            return (self.first, self.second), None

        def tree_flatten_with_keys(self):
            return [(util.GetAttrKey("first"), self.first), (util.DictKey(2), self.second)], None

        @classmethod
        def tree_unflatten(cls, static, children):
            return cls(*children)

    plain, keyed, by_class, keyed_class = (type(f"Pair{i}", (Pair,), {}) for i in range(4))
    util.register_pytree_node(plain, Pair.tree_flatten, plain.tree_unflatten)
    util.register_pytree_node(
        keyed, Pair.tree_flatten, keyed.tree_unflatten, Pair.tree_flatten_with_keys
    )
    util.register_pytree_node_class(by_class)
    util.register_pytree_with_keys_class(keyed_class)

    @dataclasses.dataclass
    class Model:
        w: object
        name: str
        cache: list = dataclasses.field(default_factory=list)
        hits: int = 0

    util.register_dataclass(Model, ["w"], ["name"], drop_fields=["cache", "hits"])

    @util.register_static
    class Label(str):
        pass

    return {
        "pairs": [plain(1, 2), keyed(3, (4,)), by_class(5, None), keyed_class(6, 7)],
        "model": Model(Point(8, [9, 10]), "m", [0], 3),
        "dicts": (collections.OrderedDict(b=11, a=12), collections.defaultdict(int, b=13, a=14)),
        "label": Label("static"),
        "partial": util.Partial(functools.partial(max, 99), 15, key=16),
    }


def observations(tree, util):
    """What each function gives, as data that does not depend on the library."""
    x, is_list = example(util), lambda node: isinstance(node, list)
    paths = [path for path, _ in tree.leaves_with_path(x)]
    shallow = {"is_leaf": lambda path, _: len(path) == 3, "is_leaf_takes_path": True}
    named = lambda path, *leaves: f"{util.keystr(path)}{len(leaves)}"
    rows = [{"a": 1, "b": (2, 3)}, {"a": 4, "b": (5, 6)}]
    outer, inner = tree.structure([0, 0]), tree.structure(rows[0])
    doubled = util.tree_map(operator.add, x, x)
    return {
        "leaves": util.tree_leaves(x),
        "paths": list(map(repr, paths)),
        "text": [util.keystr(path) for path in paths],
        "simple text": [util.keystr(path, simple=True, separator="/") for path in paths],
        "mapped": [repr(doubled[key]) for key in ("pairs", "model", "label")],
        "called": util.tree_map(operator.neg, util.Partial(divmod, 7))(2),
        "with paths": tree.leaves(tree.map_with_path(named, x, x, is_leaf=is_list)),
        "shallow": tree.leaves(tree.map_with_path(named, x, **shallow)),
        "root": tree.leaves_with_path(1, **shallow) + tree.leaves_with_path(None),
        "rebuilt": tree.leaves(tree.unflatten(tree.flatten_with_path(x)[1], range(16))),
        "structure": [tree.structure(x) == tree.structure(y) for y in (doubled, x["pairs"])],
        "count": tree.structure(x, is_list).num_leaves,
        "is a structure": isinstance(outer, util.PyTreeDef),
        "reduce": [tree.reduce(operator.sub, x), tree.reduce(lambda *a: a, [1, 2], None)],
        "reduce lists": tree.reduce(operator.add, ([1], [2]), is_leaf=is_list),
        "all": [tree.all(x), tree.all([1, [0]]), tree.all(([0],), is_leaf=is_list), tree.all(())],
        "transpose": [tree.transpose(outer, given, rows) for given in (inner, None)],
    }


@pytest.mark.peers
def test_results_are_those_of_jax():
    import jax

    assert observations(tree, tree_util) == observations(jax.tree, jax.tree_util)


@pytest.mark.peers
@pytest.mark.parametrize("module", ["tree", "tree_util"])
def test_signatures_are_those_of_jax(module):
    import jax

    def outline(function):
        parameters = inspect.signature(function).parameters.values()
        return [(p.name, p.kind, p.default is p.empty) for p in parameters]

    ours, theirs = getattr(fnad, module), getattr(jax, module)
    own = {"load", "ravel", "register_dataclass", "register_node", "save"}
    for name in set(ours.__all__) - (own if ours is tree else set()):
        if inspect.isfunction(getattr(ours, name)):
            assert outline(getattr(ours, name)) == outline(getattr(theirs, name)), name


def test_each_path_leads_to_its_leaf():
    x = {"b": [Point(1, {(2, "k"): 2})], "a": (None, 3), "p": example(tree_util)["model"]}
    pairs = tree.leaves_with_path(x)
    assert [leaf for _, leaf in pairs] == [3, 1, 2, 8, 9, 10]
    assert all(eval("x" + tree_util.keystr(path), {"x": x}) == leaf for path, leaf in pairs)
    shallow = tree.leaves_with_path(x, lambda path, _: len(path) == 1, is_leaf_takes_path=True)
    assert shallow == [((tree_util.DictKey(key),), x[key]) for key in sorted(x)]


def test_reduce_all_and_transpose():
    rows = [{"a": 1, "b": (2, 3)}, {"a": 4, "b": (5, 0)}]
    assert tree.reduce(operator.add, rows) == 15 and tree.reduce(operator.add, (), 7) == 7
    assert tree.all(rows[0]) and not tree.all(rows)
    assert tree.transpose(tree.structure([0, 0]), None, rows) == {
        "a": [1, 4],
        "b": ([2, 5], [3, 0]),
    }
    assert tree.transpose(tree.structure([]), tree.structure((0, 0)), []) == ([], [])


def test_mistakes_are_explained():
    with pytest.raises(ArgumentError, match="initializer"):
        tree.reduce(operator.add, [None])
    with pytest.raises(ArgumentError, match="given structures"):
        tree.transpose(tree.structure([0, 0]), None, [(1, 2), (3,)])
    with pytest.raises(ArgumentError, match="tree_flatten"):
        tree_util.register_pytree_node_class(type("Bare", (), {}))


def affine(w, x, *, b):
    return np.sum(w * x) + b


def test_a_partial_goes_through_transforms():
    call, w, x = fnad.jit(lambda f, x: f(x)), np.arange(3.0), np.full(3, 2.0)
    assert [call(Partial(affine, w, b=b), x) for b in (1.0, 2.0)] == [7, 8]
    assert call.cache_info().misses == 1
    assert call(Partial(lambda w, x, b: b - x[0], w, b=1.0), x) == -1
    slope = fnad.grad(call)(Partial(affine, w, b=1.0), x)
    assert (slope.func, slope.args[0].tolist(), slope.keywords) == (affine, [2, 2, 2], {"b": 1})
    assert fnad.vmap(call, (0, None))(Partial(affine, np.eye(3), b=w), x).tolist() == [2, 3, 4]
    again = pickle.loads(pickle.dumps(slope))
    assert type(again) is Partial and again(x) == 13


def test_registered_classes_are_saved_under_their_keys(tmp_path):
    x = tree.map(np.float64, example(tree_util))
    tree.save(path := tmp_path / "file", x)
    assert tree.leaves(tree.load(path, like=tree.map(np.negative, x))) == tree.leaves(x)
    tensors = safetensors.numpy.load_file(path)
    assert (tensors["pairs.0.1"], tensors["pairs.3.first"], tensors["pairs.1.2.0"]) == (2, 6, 4)
    fnad.trace(lambda pairs: pairs, x["pairs"], trainable_argnums=0).save(path)
    graph = fnad.load(path)
    assert graph(graph.parameters) == x["pairs"]
