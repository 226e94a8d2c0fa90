from functools import partial

from hypothesis import strategies as st

from tests.nn.references import convolution
from tests.primitives.table import INEXACT, Example, array, case


@st.composite
def window(draw):
    """The fields of a window, and its number of positions."""
    size, stride, dilation = (draw(st.integers(1, most)) for most in (3, 3, 2))
    before, after = draw(st.integers(0, 2)), draw(st.integers(0, 2))
    span = (size - 1) * dilation + 1
    length = max(span - before - after, 1) + draw(st.integers(0, 3))
    positions = len(range(0, before + length + after - span + 1, stride))
    return (length, size, stride, dilation, before, after), positions


@case("convolution")
def convolution_example(draw):
    windows, positions = zip(draw(window()), draw(window()))
    n, g, c, o = (draw(st.sampled_from([2, 1, 3, 2, 0][: 5 - i % 2])) for i in range(4))
    lengths, sizes = list(zip(*windows))[:2]
    shapes = {
        "input": (n, g, c, *lengths),
        "kernel": (g, o, c, *sizes),
        "output": (n, g, o, *positions),
    }
    params = {"wanted": draw(st.sampled_from(list(shapes))), "windows": windows}
    dtype = draw(st.sampled_from(INEXACT))
    args = [array(draw, shape, dtype) for name, shape in shapes.items() if name != params["wanted"]]
    return Example(args, partial(convolution, **params), params)
