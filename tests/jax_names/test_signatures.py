"""Where JAX has the name, fnad has its signature, but for the exceptions that the manual lists."""

import importlib
import inspect
import re
from pathlib import Path

import numpy as np
import pytest

import fnad

pytestmark = pytest.mark.peers

PAGE = Path(__file__).parents[2] / "docs" / "migrating.md"
MODULES = ["", ".ad_checkpoint", ".lax", ".nn", ".nn.initializers", ".ops", ".random", ".tree"]


def stated_exceptions():
    """Pairs of a parameter and a function, which is None if the row is about all of them."""
    table = PAGE.read_text("utf-8").partition("| JAX's parameter |")[2].partition("\n\n")[0]
    rows = [line.split("|")[1:3] for line in table.splitlines()[2:]]
    names = lambda cell: re.findall(r"`(.*?)`", cell) or [None]
    return {
        (parameter, of) for left, right in rows for parameter in names(left) for of in names(right)
    }


def namesakes():
    jax = pytest.importorskip("jax")
    pairs = [[importlib.import_module(root + m) for root in ("fnad", "jax")] for m in MODULES]
    pairs += [(fnad.tree_util, jax.tree_util), (fnad.checkpoint_policies, jax.checkpoint_policies)]
    for ours, theirs in pairs:
        for name in ours.__all__:
            if callable(getattr(ours, name)) and hasattr(theirs, name):
                yield name, getattr(ours, name), getattr(theirs, name)


def is_same_default(ours, theirs):
    """A marker for "not given" is the same as any other, and as None or nothing."""
    is_value = lambda x: isinstance(x, int | float | str | np.generic | type)
    return ours == theirs if is_value(ours) or is_value(theirs) else True


def misfits(ours, theirs):
    """The parameters of `theirs` that a call could not pass to `ours` in the same way."""
    given = list(inspect.signature(ours).parameters.values())
    by_name = {parameter.name: parameter for parameter in given}
    for position, parameter in enumerate(inspect.signature(theirs).parameters.values()):
        kind, namesake = parameter.kind, by_name.get(parameter.name)
        if kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            fits = any(each.kind is kind for each in given)
        elif kind is parameter.POSITIONAL_ONLY:
            fits = position < len(given)
        else:
            fits = namesake and is_same_default(namesake.default, parameter.default)
            if fits and kind is parameter.POSITIONAL_OR_KEYWORD:
                fits = namesake.kind is kind and given.index(namesake) == position
        if not fits:
            yield parameter.name


def test_the_exceptions_are_just_those_in_the_manual():
    found, compared = set(), 0
    for name, ours, theirs in namesakes():
        try:
            found |= {(parameter, name) for parameter in misfits(ours, theirs)}
        except ValueError:  # JAX has it as a native class, with no signature to read.
            continue
        compared += 1
    assert compared > 150
    stated = stated_exceptions()
    assert {pair for pair in found if pair not in stated and (pair[0], None) not in stated} == set()
    assert stated - found - {(parameter, None) for parameter, _ in found} == set()
