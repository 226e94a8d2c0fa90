"""The `call` primitive: its transforms are calls too, of programs that are made once."""

import numpy as np
import pytest

import fnad
from fnad.backends import execution
from fnad.core.types import type_of
from fnad.numpy.handles.convert import apply
from fnad.primitives.elementary import sin
from fnad.transforms.control.call import call
from fnad.transforms.control.programs import build
from tests.oracles import assert_same, normal


@pytest.mark.parametrize(
    ("transform", "runs"),
    [
        (lambda f: fnad.grad(lambda x: f(x).sum()), 2),
        (lambda f: lambda x: fnad.jvp(f, (x,), (x,)), 1),
        (lambda f: lambda x: fnad.vmap(f)(np.stack([x, 2 * x])), 1),
        (fnad.hessian, 2),
    ],
)
def test_transformed_calls_reuse_their_programs(transform, runs, monkeypatch):
    x, seen, run = normal(3), [], execution.run
    monkeypatch.setattr(execution, "run", lambda p, *xs: seen.append(p) or run(p, *xs))
    program = build(lambda x: [sin(x * x) * x], [type_of(x)])
    called = transform(lambda x: apply(call, x, program=program)[0])
    for _ in range(3):
        assert_same(called(x), transform(lambda x: np.sin(x * x) * x)(x))
    assert (len(seen), len(set(seen))) == (3 * runs, runs)
