"""The primitive table, the benchmarks and random chains, as generated kernels, against NumPy."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings

import fnad
from tests.compiler.test_fusion_soundness import LENGTHS, MOST_ELEMENTS, assert_near, chain
from tests.cuda.toolchain import generated, together
from tests.oracles import assert_same, normal
from tests.primitives.test_table import CASES, as_function

pytestmark = pytest.mark.cuda

WORKLOADS = runpy.run_path(Path(__file__).parents[2] / "benchmarks/workloads.py")["WORKLOADS"]
# The table's arrays are so small that their loops are unrolled. A batch of them has real ones.
BATCH = 37
PARTS = 12


def examples_of(name):
    found = []
    collect = given(CASES[name])(lambda example: found.append(example))
    settings(max_examples=settings().max_examples // 3)(collect)()
    return found


def has_fixed_shapes(function, args):
    """No GPU code is generated for the others. `tests/devices` runs them stepwise."""
    return fnad.trace(function, *args)._program.has_fixed_shapes


@pytest.mark.parametrize("part", range(PARTS))
def test_primitive_table(part):
    calls, wanted = [], []
    for name in sorted(CASES)[part::PARTS]:
        examples = examples_of(name)
        for example in examples:
            calls.append((as_function(name, example), example.args))
            wanted.append((name, example.reference(*example.args)))
        repeated = lambda tree: [np.stack([x] * BATCH) for x in fnad.tree.leaves(tree)]
        calls.append((fnad.vmap(calls[-1][0]), repeated(examples[-1].args)))
        wanted.append((f"a batch of {name}", repeated(wanted[-1][1])))
    calls, wanted = zip(*[pair for pair in zip(calls, wanted) if has_fixed_shapes(*pair[0])])
    for got, (name, want) in zip(together(calls), wanted, strict=True):
        try:
            assert_same(got, want)
        except AssertionError as error:
            error.add_note(f"in {name}")
            raise


@pytest.mark.parametrize("name", [name for name, row in WORKLOADS.items() if row[0] != "eager"])
def test_benchmark(name):
    function, args = WORKLOADS[name][1](fnad, fnad.numpy)
    want = fnad.tree.leaves(function(*args))
    assert_same(generated(function, *args), want, 1e-9 if want[0].dtype == float else 1e-4)


def random_chain(seed):
    random = np.random.default_rng([seed, 1])
    shape = random.choice(LENGTHS, random.integers(1, 4)).tolist()
    while np.prod(shape) > MOST_ELEMENTS:
        shape.pop()
    x = normal(*shape, dtype=random.choice(["float64", "float64", "float32"]))
    function = lambda x: chain(seed, x)
    gradient = lambda x: [fnad.grad(lambda x: sum(np.sum(np.sin(y)) for y in function(x)))(x)]
    return [(function, [x]), (gradient, [x])][: 1 + (x.dtype == np.float64)]


@pytest.mark.parametrize("first", range(0, 5 * settings().max_examples, 10))
def test_random_chains(first):
    calls = [call for seed in range(first, first + 10) for call in random_chain(seed)]
    for got, (function, args) in zip(together(calls), calls, strict=True):
        assert_near(got, function(*args))
