"""`watch` sees each change to what a function reads, and no other."""

import gc
import weakref

import numpy as np
import pytest

import fnad
from fnad.transforms.jit.staleness import ignoring_own_writes, watch
from tests.staleness.edits import MODEL, PRELUDE, READS_K, SEEN, UNSEEN


def defined(code):
    namespace = {"__name__": "cell", **PRELUDE}
    exec(code, namespace)
    return namespace


@pytest.mark.parametrize(
    ("code", "change", "holds"),
    [(*case, False) for case in SEEN] + [(*case, True) for case in UNSEEN],
    ids=lambda value: str(value)[-30:],
)
def test_change(code, change, holds):
    namespace = defined(code)
    check = watch(namespace["f"])
    assert check() is True
    exec(change, namespace)
    assert check() is holds


def test_static_values_are_watched():
    namespace = defined(MODEL + READS_K)
    check = watch(lambda m, h: h(m.scale), namespace["m"], namespace["g"])
    namespace["m"].unread = 1
    assert check()
    namespace["m"].scale = 5.0
    assert not check()
    namespace["m"].scale, namespace["k"] = 2.0, 7.0
    assert not check()


def test_a_traced_value_never_matches():
    results = []

    def outer(x):
        results.append(watch(lambda y: x * y)())
        return x

    fnad.grad(outer)(1.0)
    assert results == [False]


def test_a_traced_value_does_not_pass_for_an_equal_number():
    numbers = [1.0] * 1000
    check = watch(lambda: sum(numbers))

    def outer(x):
        numbers[5] = x
        assert not check()
        return x

    fnad.grad(outer)(1.0)


def test_user_code_is_not_run():
    class Touchy:
        @property
        def rate(self):
            raise AssertionError

        def __getattr__(self, name):
            raise AssertionError

    touchy = Touchy()
    assert watch(lambda: (touchy.rate, touchy.other, touchy))()


def test_own_changes_are_forgiven_but_those_of_others_are_not():
    namespace = defined("cache = {}\ndef f(x): return cache.setdefault(x, x)")
    f = namespace["f"]
    check = watch(f)
    with ignoring_own_writes(f):
        f(1)
    assert check()
    other = lambda: namespace["cache"].clear()
    with ignoring_own_writes(other):
        other()
    assert not check()
    with ignoring_own_writes(f):
        f(2)
    assert not check()


def test_a_large_array_in_a_tight_loop():
    w = np.zeros((256, 256))
    check = watch(lambda: w)
    assert all(check() for _ in range(100))
    w[3, 7] = 1
    assert not check()


def test_a_huge_web_of_objects_is_cut_short_with_a_warning():
    chain = None
    for _ in range(20_000):
        chain = [chain]
    with pytest.warns(RuntimeWarning, match="cache_clear"):
        assert watch(lambda: chain)()


@pytest.mark.parametrize("size", [3, 100_000])
def test_a_check_frees_its_arrays_without_the_collector(size):
    def make():
        w, log = np.ones(size), []
        return watch(lambda: log.append(w)), weakref.ref(w)

    gc.disable()
    try:
        check, reference = make()
        assert reference() is not None
        del check
        assert reference() is None
    finally:
        gc.enable()
