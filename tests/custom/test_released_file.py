"""A graph file that the first release wrote, with every form of rule and of opaque step in it."""

import json
from pathlib import Path

import pytest
from safetensors import safe_open

import fnad
from tests.custom.functions import EXAMPLES
from tests.custom.test_transforms import STACKS, XS, X, Y, total
from tests.oracles import assert_same

SAMPLE = Path(__file__).with_name("derivatives.fnad")


def derivatives(which):
    """What the sample holds, made of the custom functions (0) or of their plain equivalents (1)."""
    opaque, saves, pushes = (
        EXAMPLES[name][which] for name in ("opaque", "saves_intermediate", "pushes_forward")
    )

    def function(x, y):
        slope = fnad.grad(total(fnad.vmap(opaque, (0, None))), 1)
        curvature = fnad.jvp(lambda y: slope(XS * x, y), (y,), (x,))[1]
        return curvature + fnad.grad(total(saves))(x, y) + pushes(x, y)

    return function


def encodings(path):
    """The kinds of rule, and the sequences of opaque steps, that a file holds."""
    with safe_open(path, "np") as file:
        document = json.loads(file.metadata()["graph"])
    params = [node["parameters"] for program in document["programs"] for node in program["nodes"]]
    rules = {p["rule"][0] for p in params if "rule" in p}
    return rules, {json.dumps([p["site"], p["steps"]]) for p in params if "steps" in p}


@pytest.mark.parametrize("stack", ["plain", "grad", "jvp", "grad vmap", "hessian"])
def test_it_loads_and_differentiates(stack):
    assert_same(STACKS[stack](fnad.load(SAMPLE)), STACKS[stack](derivatives(1)))


def test_a_new_file_has_the_same_encodings(tmp_path):
    fnad.trace(derivatives(0), X, Y).save(tmp_path / "new")
    assert encodings(tmp_path / "new") == encodings(SAMPLE)
    assert encodings(SAMPLE)[0] == {"vjp", "jvp", "code", "refused"}
