from hypothesis import strategies as st

from fnad.core.staging import stage
from fnad.core.types import type_of
from fnad.numpy.handles.convert import read, wrap
from fnad.transforms.custom.saving import freeze
from tests.custom.functions import EXAMPLES
from tests.primitives.table import Example, array, case


def example(draw, names):
    custom, plain = EXAMPLES[draw(st.sampled_from(names))]
    args = [array(draw, (3,), low=-1, high=1) for _ in range(2)]
    (node,) = stage(lambda *xs: [read(custom(*map(wrap, xs)))], list(map(type_of, args)))[0].nodes
    return Example(args, plain, freeze(node) if draw(st.booleans()) else node.params)


@case("custom_call")
def _(draw):
    return example(draw, sorted(set(EXAMPLES) - {"opaque"}))


@case("opaque_call")
def _(draw):
    return example(draw, ["opaque"])
