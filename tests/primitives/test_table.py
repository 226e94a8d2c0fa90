"""Takes every registered primitive through every rule."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import fnad
from fnad.core.tracing import EVAL, context
from fnad.numpy.handles.convert import apply
from fnad.primitives.masks import Masked, apply_masked, end_derivative
from tests.oracles import assert_batches, assert_same
from tests.primitives.table import load

CASES = load()
DOUBLES = (np.float64, np.complex128)
every_primitive = pytest.mark.parametrize("name", sorted(CASES))
DIFFERENTIABLE = [
    name
    for name, primitive in sorted(fnad.registry.primitives.items())
    if name in CASES and primitive.is_differentiable
]
WITH_MASKS = [
    name
    for name, primitive in sorted(fnad.registry.primitives.items())
    if primitive.with_masks and not primitive.begins_masks
]
# Each primitive gets a fraction of the usual examples, as there are so many.
briefly = settings(max_examples=settings().max_examples // 3)


def as_function(name, example):
    primitive = fnad.registry.primitives[name]

    def function(*args):
        if primitive.begins_masks:  # What it gives is no array until the derivative has ended.
            whole = lambda x: end_derivative(primitive(x, np.True_))
            return whole(*args) if context.trace is EVAL else apply(whole, *args)
        if context.trace is EVAL:
            out = primitive(*args, **example.params)
            return tuple(out) if primitive.multiple_results else out
        return apply(primitive, *args, **example.params)

    return function


def test_every_primitive_is_in_the_table():
    assert set(fnad.registry.primitives) == set(CASES)


@every_primitive
@briefly
@given(data=st.data())
def test_forward_and_jit_match_the_reference(name, data):
    example = data.draw(CASES[name])
    function, want = as_function(name, example), example.reference(*example.args)
    assert_same(function(*example.args), want)
    assert_same(fnad.jit(function)(*example.args), want)


@pytest.mark.parametrize("name", WITH_MASKS)
@briefly
@given(data=st.data())
def test_only_a_seed_gives_a_result_a_mask(name, data):
    primitive, example = fnad.registry.primitives[name], data.draw(CASES[name])
    out = apply_masked(primitive, example.args, example.params)
    assert Masked not in map(type, out if primitive.multiple_results else [out])


@pytest.mark.parametrize("name", DIFFERENTIABLE)
@briefly
@given(data=st.data())
def test_derivatives_match_finite_differences(name, data):
    """Examples that cannot be judged do not count, and a case that has no others fails."""
    example = data.draw(CASES[name])
    function, args = as_function(name, example), example.args
    precise = [i for i, x in enumerate(args) if x.size and x.dtype in DOUBLES]
    precise = [i for i in precise if i not in example.tied]
    assume(example.smooth and precise)
    outs = [y for y in fnad.tree.leaves(function(*args)) if y.size and y.dtype.kind in "fc"]
    assume(outs and all(y.dtype in DOUBLES for y in outs))
    chosen = sorted(data.draw(st.sets(st.sampled_from(precise), min_size=1)))

    def of_chosen(*values):
        given = dict(zip(chosen, values))
        return function(*[given.get(i, x) for i, x in enumerate(args)])

    fnad.check_grads(of_chosen, [args[i] for i in chosen], order=2)


@every_primitive
@briefly
@given(data=st.data())
def test_vmap_matches_a_loop(name, data):
    example = data.draw(CASES[name])
    count = len(example.args)
    batched = data.draw(st.lists(st.booleans(), min_size=count, max_size=count).filter(any))
    # Scaling keeps a matrix definite, and reversing keeps indices in range.
    others = [x * 0.99 if x.dtype.kind in "fc" else np.flip(x) for x in example.args]
    assert_batches(as_function(name, example), example.args, others, batched)
