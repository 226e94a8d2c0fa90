import inspect
import itertools
import re
import shutil
import subprocess
import xml.etree.ElementTree as ET

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fnad
from fnad.drawing.diagram import BoxKind
from fnad.drawing.layout import lay_out

AWKWARD = '<script>alert("x")</script> & &amp; \\N $a$ \x00\x1b 語'
X = np.ones(3)


def elements(svg, tag):
    return list(ET.fromstring(svg).iter(f"{{http://www.w3.org/2000/svg}}{tag}"))


def texts(svg, tag="text"):
    return [element.text for element in elements(svg, tag)]


def dot_edges(dot):
    labels = dict(re.findall(r'(n\d+) \[label="(.*?)\\n', dot))
    return sorted((labels[a], labels[b]) for a, b in re.findall(r"(n\d+) -> (n\d+)", dot))


def small(w, x):
    hidden = np.tanh(w * x)
    return {"energy": hidden**2 + hidden}


def test_a_graph_shows_its_inputs_operations_and_results():
    graph = fnad.trace(small, X, X, trainable_argnums=0)
    svg = graph._repr_svg_()
    assert {"w", "x", "tanh", "add", "result['energy']", "float64[3]"} <= set(texts(svg))
    assert any("hidden = np.tanh(w * x)" in tooltip for tooltip in texts(svg, "title"))
    w, x = elements(svg, "rect")[:2]
    assert w.get("fill") != x.get("fill")
    assert svg in graph._repr_html_()


def test_dot_has_each_edge():
    graph = fnad.trace(lambda a, b: np.sin(a) * 2.5 + b * np.arange(3.0), X, X)
    assert dot_edges(graph.to_dot()) == [
        ("a", "sin"),
        ("add", "result"),
        ("b", "multiply"),
        ("constant", "multiply"),
        ("multiply", "add"),
        ("multiply(·, 2.5)", "add"),
        ("sin", "multiply(·, 2.5)"),
    ]


def test_a_tape_draws():
    with fnad.Tape() as tape:
        x = tape.watch(X)
        np.sum(np.tanh(x) * x)
    assert dot_edges(tape.to_dot()) == [
        ("multiply", "sum"),
        ("tanh", "multiply"),
        ("watch", "multiply"),
        ("watch", "tanh"),
    ]
    assert "tanh" in texts(tape._repr_svg_())


def test_nothing_to_draw():
    assert texts(fnad.Tape()._repr_svg_()) == ["Nothing is recorded on this tape."]
    assert texts(fnad.trace(lambda: None)._repr_svg_()) == []
    assert "result(3)" in texts(fnad.trace(lambda: np.float64(3))._repr_svg_())


def awkward_graph():
    def double(ctx, x):
        return 2 * x

    def outer(tree):
        return {AWKWARD: double(tree[AWKWARD])}  # <b>bold</b>

    double.__name__ = outer.__name__ = AWKWARD
    double = fnad.custom_function(double)
    return fnad.trace(outer, {AWKWARD: X})


def test_names_stay_text_in_svg_and_html():
    graph = awkward_graph()
    svg = graph._repr_svg_()
    tags = {element.tag.partition("}")[2] for element in ET.fromstring(svg).iter()}
    assert tags == {"svg", "path", "g", "title", "rect", "text"}
    assert any('<script>alert("x")</script> & &amp;' in text for text in texts(svg, "title"))
    for shown in (graph, graph.plan(), graph.profile({AWKWARD: X})):
        page = shown._repr_html_()
        assert "&lt;script&gt;" in page
        assert not re.search(r"<script|<b>|[\x00\x1b]", page)


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_names_stay_text_in_graphviz():
    dot = awkward_graph().to_dot().encode()
    svg = subprocess.run(["dot", "-Tsvg"], input=dot, capture_output=True, check=True).stdout
    assert AWKWARD.replace("\x00\x1b", r"\x00\x1b") in texts(svg)


def norm(x):
    centred = x - x.mean(-1, keepdims=True)
    return centred / np.sqrt(np.mean(centred**2, -1, keepdims=True) + 1e-5)


def attention(x, p):
    q, k, v = (np.swapaxes((x @ p[name]).reshape(-1, 2, 4), 0, 1) for name in "qkv")
    weights = fnad.nn.softmax(q @ k.mT / 2)
    return np.swapaxes(weights @ v, 0, 1).reshape(x.shape) @ p["o"]


def block(p, x):
    normalised = norm(x)
    x = x + attention(normalised, p)
    hidden = fnad.nn.gelu(norm(x) @ p["up"])
    return x + hidden @ p["down"]


def transformer(layers, x):
    for p in layers:
        x = block(p, x)
    return x.sum()


LAYER, TOKENS = dict.fromkeys(["q", "k", "v", "o", "up", "down"], np.eye(8)), np.ones((5, 8))


def figures(page):
    """The outermost picture, and for each box in it that opens, the element that it opens."""
    first, panels = ET.fromstring(page)[0]
    return first[0], list(panels)


def test_a_transformer_block_fits_a_screen_and_opens_down_to_every_operation():
    graph = fnad.trace(block, LAYER, TOKENS, trainable_argnums=0)
    page = graph._repr_html_()
    svg, panels = figures(page)
    assert int(svg.get("height")) < 450 and int(svg.get("width")) < 800
    lines = inspect.getsource(block).splitlines()[1:]
    assert [panel[0].text.partition("   ")[2] for panel in panels] == [x.strip() for x in lines]
    assert page.count(f'rx="5" fill="{BoxKind.OPERATION.value[0]}"') == len(graph.nodes)
    assert max(map(int, re.findall(r'<svg[^>]* height="(\d+)"', page))) < 800


def test_each_call_is_a_group_and_a_loop_opens():
    graph = fnad.trace(transformer, [LAYER] * 3, TOKENS)
    assert texts(graph._repr_svg_()).count("x = block(p, x)") == 3
    with fnad.Tape() as tape:
        transformer([LAYER] * 3, tape.watch(TOKENS))
    assert texts(tape._repr_svg_()).count("x = block(p, x)") == 3
    looped = fnad.trace(lambda x: fnad.lax.fori_loop(0, 9, lambda _, x: np.arcsinh(x), x), X)
    assert ">arcsinh<" in looped._repr_html_()
    assert ">arcsinh<" not in looped._repr_svg_()


def test_thousands_of_nodes_fold():
    def deep(weights, x):
        for w in weights:
            x = np.sin(x) * w
            x = x + np.cos(x)
        return x.sum()

    graph = fnad.trace(fnad.grad(deep), [X] * 300, X)
    svg = graph._repr_svg_()
    assert len(graph.nodes) > 3000
    assert len(elements(svg, "rect")) < 40
    assert len(svg) < 100_000
    assert len(graph._repr_html_()) < 1_000_000
    folds = [re.fullmatch(r"([\d,]+) operations", text) for text in texts(svg)]
    assert sum(int(fold[1].replace(",", "")) for fold in folds if fold) == len(graph.nodes)
    assert {"301 inputs", "300 outputs"} <= set(texts(svg))
    assert graph.to_dot().count("label=") >= len(graph.nodes) + 601


@given(st.lists(st.tuples(st.lists(st.integers(0, 99), max_size=4), st.integers(20, 200))))
def test_boxes_never_overlap_and_arrows_point_down(boxes):
    operands = [[k % i for k in picks if i] for i, (picks, _) in enumerate(boxes)]
    spots = lay_out(operands, [width for _, width in boxes])
    assert all(spots[k].row < spots[i].row for i, ks in enumerate(operands) for k in ks)
    for a, b in itertools.combinations(spots, 2):
        assert a.row != b.row or abs(a.x - b.x) > (a.width + b.width) / 2
