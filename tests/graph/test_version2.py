"""What version 2 of the format added: the one loop, and lengths known only at run time.

samples/version2.fnad is `fnad.trace(model, X, 3).save(...)` as version 2 wrote it. Never write it
again: it stands for the files that users have.
"""

import contextlib
import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fnad
import fnad.numpy as fnp
from fnad import lax
from fnad.errors import FnadError, InvalidProgramError
from fnad.graph.saving import container
from tests.graph.test_bad_files import load_document
from tests.oracles import assert_same

SAMPLE = Path(__file__).with_name("samples") / "version2.fnad"
X = np.array([0.3, -1.2, 2.5, 0.7, -0.4, 1.9])


def model(x, n):
    def row(i, y):
        y[i] = lax.fori_loop(0, i, lambda j, s: fnp.sin(s * y[j]) + x[j:i].sum(), x[i])
        return y

    slopes = fnad.grad(lambda y: lax.fori_loop(0, n, row, y).sum())(x)
    settled = lax.while_loop(lambda v: v > 0.5, lambda v: v / 2, x @ x, max_steps=20)
    return (slopes * settled)[x > 0], fnp.arange(n) * x[:n][::-1]


@pytest.mark.parametrize("saved_again", [False, True])
def test_the_sample_runs_and_differentiates(saved_again, tmp_path):
    graph = fnad.load(SAMPLE)
    if saved_again:
        graph.save(tmp_path / "again")
        graph = fnad.load(tmp_path / "again")
    gradient = lambda f: fnad.grad(lambda x, n: sum(y.sum() for y in f(x, n)))
    for args in ((X, 3), (-X, 5)):
        assert_same(graph(*args), fnad.jit(model)(*args))
        assert_same(gradient(graph)(*args), gradient(fnad.jit(model))(*args), 1e-9)


def regions(document):
    nodes = (node for program in document["programs"] for node in program["nodes"])
    return [node for node in nodes if node["operation"].startswith("dynamic_")]


@settings(max_examples=2 * settings().max_examples)
@given(st.data())
def test_a_file_cannot_make_a_region_leave_its_array(tmp_path_factory, data):
    text, tensors, _ = container.read(SAMPLE)
    document = json.loads(text)
    steps = data.draw(st.sampled_from(regions(document)))["parameters"]["steps"]
    steps[-1] = data.draw(st.sampled_from([-1, 7, 2**62, -(2**62), 0, None, {"length": None}]))
    with contextlib.suppress(InvalidProgramError):
        graph = load_document(tmp_path_factory.mktemp("bad") / "x", document, tensors, version="2")
        outcomes = []
        for run in (graph._program, fnad.jit(graph)):
            try:
                outcomes.append(list(run(X, np.int64(5) if run is graph._program else 5)))
            except FnadError as error:
                outcomes.append(isinstance(error, IndexError))
        assert_same(*outcomes, 1e-9)
