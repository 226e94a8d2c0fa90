from dataclasses import replace

from hypothesis import strategies as st

from fnad.core.staging import stage
from fnad.core.types import type_of
from fnad.graph.saving.custom_calls import freeze
from fnad.numpy.handles.convert import read, wrap
from tests.custom.functions import EXAMPLES
from tests.custom.test_transforms import thawed
from tests.primitives.table import Example, array, case


def traced(draw, name):
    """A program of one custom call, arguments for it, and the same function in plain NumPy."""
    custom, plain = EXAMPLES[name]
    args = [array(draw, (3,), low=-1, high=1) for _ in range(2)]
    program, _ = stage(lambda *xs: [read(custom(*map(wrap, xs)))], list(map(type_of, args)))
    return program, args, plain


@case("custom_call")
def _(draw):
    program, args, plain = traced(draw, draw(st.sampled_from(sorted(set(EXAMPLES) - {"opaque"}))))
    if draw(st.booleans()):
        program = thawed(replace(program, nodes=list(map(freeze, program.nodes))))
    return Example(args, plain, program.nodes[0].params)


@case("opaque_call")
def _(draw):
    program, args, plain = traced(draw, "opaque")
    return Example(args, plain, freeze(program.nodes[0]).params)


@case("callback")
def _(draw):
    program, args, plain = traced(draw, "opaque")
    return Example(args, plain, program.nodes[0].params["program"].nodes[0].params)
