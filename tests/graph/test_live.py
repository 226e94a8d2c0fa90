"""Looking into an `incremental` function, going on with a tape, and making a graph of one."""

import numpy as np
import pytest

import fnad
from fnad import Tape, lax, nn
from fnad.errors import ArgumentError, InvalidValueError
from tests.oracles import assert_same, normal

A, X = normal(4, 4), normal(4)
OFFSET = 0.0


def model(a, x, gain):
    return np.sum(np.tanh(np.exp(a @ x) + 1) * gain)


def operations(nodes):
    return [node.operation for node in nodes]


def test_nodes_can_be_read_and_invalidated():
    f = fnad.incremental(model)
    assert f.nodes == ()
    assert len(f.pending(A, X, 2.0)) == 6
    f(A, X, 2.0)
    product, _, shifted, squashed, _, total = nodes = f.nodes
    assert [operand.name for operand in product.operands] == ["a", "x"]
    assert not any(node.dirty for node in nodes)
    product.value[:] = 0
    assert_same([product.value, shifted.value], [A @ X, np.exp(A @ X) + 1])
    assert operations(f.pending(A, X, 3.0)) == ["multiply", "sum"]

    squashed.invalidate()
    assert [node.dirty for node in nodes] == [False] * 3 + [True] * 3
    assert repr(total).endswith("dirty>")
    with pytest.raises(ArgumentError, match="dirty"):
        _ = total.value
    assert_same(f(A, X, 2.0), model(A, X, 2.0))
    assert_same(total.value, model(A, X, 2.0))
    assert (f.stats.executed, f.stats.calls) == (3, 1)
    assert (f.total_stats.executed, f.total_stats.reused, f.total_stats.calls) == (9, 3, 2)
    f(A[:2], X, 2.0)
    assert total.dirty and not f.nodes[-1].dirty
    f.clear()
    assert (f.nodes, f.total_stats.calls, total.dirty) == ((), 0, True)


def test_an_extension_reuses_what_is_cached_wherever_its_arguments_are():
    f = fnad.incremental(model)
    f(A, X, 2.0)

    @f.extend
    def further(y, gain, *, x, a):
        return np.sqrt(f(a, x, gain)) * y + (a @ x)[0]

    assert_same(further(3.0, 2.0, x=X, a=A), np.sqrt(model(A, X, 2.0)) * 3 + (A @ X)[0])
    assert (further.stats.executed, further.stats.reused) == (4, 6)
    assert_same(further(3.0, 2.0, x=-X, a=A), np.sqrt(model(A, -X, 2.0)) * 3 - (A @ X)[0])
    f(A, X, 2.0)
    assert f.stats.executed == 0


def test_an_opaque_function_runs_again_only_if_it_may_differ(monkeypatch):
    runs = []

    @fnad.custom_function(opaque=True, out_like=lambda x: x)
    def measure(ctx, x, *, power=1):
        runs.append(power)
        return x**power + OFFSET

    f = fnad.incremental(lambda x: measure(x) + OFFSET)
    f(X)
    assert_same(f.extend(lambda x: f(x) + measure(x, power=2))(X), X + X**2)
    assert runs == [1, 2]
    f.nodes[0].invalidate()
    f(X)
    assert runs == [1, 2, 1]
    monkeypatch.setitem(globals(), "OFFSET", 1.0)
    assert_same(f(X), X + 2)


@pytest.mark.parametrize("replayable", [False, True])
def test_a_tape_goes_on_with_values_that_were_looked_at_meanwhile(replayable):
    with Tape(replayable=replayable) as tape:
        x = tape.watch(X)
        hidden, tail = np.sin(x), x[1:]
        first = tail.sum()
    constant = np.asarray(hidden).sum() + float(x[0]) + float(tail[0])
    with tape:
        assert tape.recording
        hidden[0] = 0
        loss = np.sum(hidden * x) * constant + first + tail.sum()
    want = (np.cos(X) * X + np.sin(X)) * constant + 2
    assert_same(tape.gradient(loss, [x, tail]), [want * [0, 1, 1, 1], np.full(3, 2.0)])
    assert operations(tape.nodes)[0] == "sin"


@pytest.mark.parametrize("replayable", [False, True])
def test_an_array_that_changes_between_blocks_is_watched_anew(replayable):
    with Tape(replayable=replayable) as tape:
        x, w = tape.watch((X, A[0]))
    for step in range(3):
        with tape:
            loss = np.sum(x * x * w)
        slope = tape.gradient(loss, x)
        assert_same(slope, 2 * X * 0.5**step * A[0])
        x *= 0.5
    with pytest.raises(ArgumentError, match="only where it began"), Tape(), tape:
        pass
    tape.clear()
    with tape:
        assert len(tape) == 0
        assert tape.gradient((y := tape.watch(3.0)) ** 2, y) == 6


@fnad.custom_vjp
def doubled(x):
    return 2 * x


doubled.defvjp(lambda x: (2 * x, None), lambda _, g: (2 * g,))


def network(params, x, label):
    hidden = np.where(x > 0, x, 0.1 * x) @ params["w"]
    hidden[np.argmax(hidden)] = x[x > 0].sum()
    hidden = lax.fori_loop(0, 2, lambda _, h: np.tanh(doubled(h)), hidden)
    return {"loss": -nn.log_softmax(fnad.jit(np.sin)(hidden))[label], "signs": hidden > 0}


def test_a_tape_becomes_a_graph_that_is_saved(tmp_path):
    with Tape(replayable=True) as tape:
        params, x, label = tape.watch(({"w": A}, X, 1))
        result = network(params, x, label)
        assert f"{result['loss']:.3f}" == f"{network({'w': A}, X, 1)['loss']:.3f}"
    loss = lambda f: lambda *args: f(*args)["loss"]
    assert_same(tape.gradient(result["loss"], params), fnad.grad(loss(network))({"w": A}, X, 1))
    tape.to_graph(result, params, x=x, label=label, trainable_argnums=0).save(tmp_path / "graph")
    graph = fnad.load(tmp_path / "graph")
    assert_same(graph.parameters, {"w": A})
    others = {"w": A.T.copy()}, -X, 3
    assert_same(graph(*others), network(*others))
    assert_same(fnad.grad(loss(graph))(*others), fnad.grad(loss(network))(*others))
    assert_same(tape.to_graph(result, x)(-X), network({"w": A}, -X, 1))


def test_a_graph_of_a_tape_holds_python_to_its_path():
    with Tape(replayable=True) as tape:
        y = x = tape.watch(np.float64(3))
        while y > 1:
            y = y / 2
        slope = tape.gradient(y * y, x)
    graph = tape.to_graph((y, slope), x)
    assert graph(2.5) == (0.625, 0.3125)
    for elsewhere in (1.5, 5.0):
        with pytest.raises(InvalidValueError, match=r"(?s)another way.*while y > 1"):
            graph(elsewhere)


def test_what_cannot_become_a_graph():
    with Tape() as plain:
        x = plain.watch(X)
    with pytest.raises(ArgumentError, match="replayable=True"):
        plain.to_graph(x, x)
    with Tape(replayable=True) as tape:
        y = np.sin(x := tape.watch(X))
        with pytest.raises(ArgumentError, match="inside a tape"), Tape(replayable=True):
            pass
    for args in [(y, y), (y, X), (y, x, x)]:
        with pytest.raises(ArgumentError, match=r"what tape\.watch returned"):
            tape.to_graph(*args)
    with pytest.raises(ArgumentError, match="not on this tape"):
        tape.to_graph(X, x)
