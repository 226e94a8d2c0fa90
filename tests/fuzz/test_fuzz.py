"""Random programs under random stacks of transforms, and the fuzzer's own power to find a fault."""

import contextlib
import dataclasses
import faulthandler
import itertools
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fnad
from fnad.backends.llvm import executable
from fnad.backends.llvm.runtime.engine import host
from fnad.core.primitive import PRIMITIVES
from tests.fuzz import python_checks
from tests.fuzz.checks import Case, check, draw_case
from tests.fuzz.dialects import data
from tests.fuzz.guards import Layout, guarded
from tests.fuzz.programs import Program
from tests.llvm.isolated import needs_posix, needs_x86, run_isolated, succeeds_in_fork

cases = st.randoms(use_true_random=True).map(draw_case)


@settings(max_examples=4 * settings().max_examples)
@given(cases)
def test_programs_agree_with_their_oracles(case):
    check(case)


def check_seed(seed):
    assert check(draw_case(random.Random(seed))) == "agreed"


@pytest.mark.slow
def test_an_inner_loop_reads_nothing_of_an_empty_history():
    run_isolated(check_seed, 3200)


@pytest.mark.parametrize("first", range(0, 40, 10))
def test_plain_python_agrees_with_its_plain_run(first):
    seeds = range(first, first + 10)
    outcomes = [python_checks.check(python_checks.draw_case(random.Random(n))) for n in seeds]
    assert outcomes.count("agreed") >= 9, outcomes


def check_compiled(seeds):
    for seed in seeds:
        check(dataclasses.replace(draw_case(random.Random(seed)), stack=["jit"]))


@needs_x86
@pytest.mark.parametrize("level", [2, 3])
def test_programs_agree_on_lesser_processors(level):
    if level == 3 and host().vector_bytes < 32:
        pytest.skip("this processor has no AVX2")
    run_isolated(check_compiled, range(15 * level, 15 * level + 15), FNAD_CPU=f"x86-64-v{level}")


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int32", "float16"])
@pytest.mark.parametrize("length", [17, 33])
def test_a_narrowing_store_of_one_last_element_stays_in_its_buffer(dtype, length):
    narrow = lambda x: np.clip(1.5 * x, 0, 99).astype(np.int64).astype(dtype)
    x = data((length,), float, 0)
    with guarded(Layout.STARTS):
        np.testing.assert_array_equal(fnad.jit(narrow)(x), narrow(x))


WITHOUT_AVX512 = {"FNAD_CPU": "x86-64-v3"} if host().has_cheap_masks else {}


def last_vectors_stay_in_bounds(dtype, lengths):
    def copies(x, y):
        return x, y, x[::-1], y[::-1], np.pad(x, (1, 2)), np.pad(y, (1, 2)), x + y[::-1]

    for length, layout in itertools.product(lengths, (Layout.ENDS, Layout.STARTS)):
        arrays = data((length,), dtype, 0), data((length,), dtype, 1)
        with guarded(layout):
            for got, want in zip(fnad.jit(copies)(*arrays), copies(*arrays)):
                np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("dtype", ["complex128", "float64", "float32"])
def test_masks_that_are_shuffled_still_keep_loads_in_bounds(dtype):
    """On AVX2, LLVM can take such a mask for all true."""
    run_isolated(last_vectors_stay_in_bounds, dtype, [3, 17, 910], **WITHOUT_AVX512)


def gradient_through_a_join():
    largest = lambda x: np.max(np.concatenate([x, 2 * x]))
    with guarded(Layout.ENDS):
        gradient = fnad.jit(fnad.grad(largest))(np.arange(17, dtype=np.float32))
    assert gradient.tolist() == [0] * 16 + [2]


def test_a_mask_with_a_half_that_is_known_to_be_false_keeps_loads_in_bounds():
    run_isolated(gradient_through_a_join, **WITHOUT_AVX512)


def sine_case(layer):
    source = "def program(a):\n    v1 = np.sin(a)\n    return v1,"
    return Case(Program(source, [data((19,), float, 0)], 2.0**-52, False), [layer], Layout.ENDS, 0)


@pytest.mark.parametrize(("rule", "layer"), [("vjp", "vjp"), ("jvp", "jvp"), ("batch", "vmap")])
def test_a_slightly_wrong_rule_is_found(monkeypatch, rule, layer):
    assert check(sine_case(layer)) == "agreed"
    right = getattr(PRIMITIVES["sin"], rule)
    wrong = lambda *args: fnad.tree.map(lambda y: 1.001 * y, right(*args))
    monkeypatch.setattr(PRIMITIVES["sin"], rule, wrong)
    with pytest.raises(AssertionError):
        check(sine_case(layer))


@pytest.mark.parametrize("layout", Layout)
@needs_posix
def test_a_write_past_the_end_is_found(monkeypatch, layout):
    def goes_unnoticed():
        faulthandler.disable()
        with contextlib.suppress(AssertionError), guarded(layout):
            return len(fnad.jit(lambda x: -x)(np.ones(19)))
        return False

    def with_short_output(program, cpu_plan=executable.cpu_plan):
        plan = cpu_plan(program)
        plan.outputs[0].shape = (18,)
        return plan

    assert succeeds_in_fork(goes_unnoticed)
    monkeypatch.setattr(executable, "cpu_plan", with_short_output)
    assert not succeeds_in_fork(goes_unnoticed)
