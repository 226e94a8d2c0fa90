import gc
import threading
import weakref

import numpy as np
import pytest

import fnad
import fnad.numpy as fnp
from fnad import Tape, grad, jit, lax, no_grad, vmap
from fnad.errors import ArgumentError, DtypeError, TracedValueError
from tests.custom.functions import saves_intermediate
from tests.oracles import assert_same, normal

X, W = normal(3), normal(3, 4)


def test_the_gradient_at_inputs_and_intermediates_inside_the_block_and_after():
    with Tape() as tape:
        x = tape.watch(X)
        hidden = np.tanh(x @ W)
        with no_grad():
            size = np.abs(hidden).max()
        loss = np.sum(hidden / size)
        inside = tape.gradient(loss, [x, hidden])
    h = np.tanh(X @ W)
    scale = 1 / np.abs(h).max()
    want = [W @ (1 - h * h) * scale, np.full(4, scale)]
    for found in (inside, tape.gradient(loss, [x, hidden]), tape.gradient(loss, [x, hidden])):
        assert_same(found, want)
    assert type(tape.gradient(loss, x)) is np.ndarray


def test_python_control_flow_pytrees_and_cotangents():
    with Tape() as tape:
        params = tape.watch({"rate": 1.5, "unused": np.float32(X)})
        y = 1.0
        while y < 3:
            y = y * params["rate"]
        outputs = {"y": y, "ys": y * X}
    assert_same(tape.gradient(y, params), {"rate": 3 * 1.5**2, "unused": np.zeros(3, np.float32)})
    assert_same(tape.gradient(outputs, y, {"y": None, "ys": X}), X @ X)


def test_after_the_block_a_value_acts_as_a_plain_array_and_still_serves_as_a_source():
    with Tape() as tape:
        x = tape.watch(X)
        y = x * x
        row = y[1:]
        loss = np.sum(row**2)
    assert float(loss) == np.sum((X * X)[1:] ** 2)
    assert type(y + 1) is type(np.asarray(y)) is type(row[:1]) is np.ndarray
    x -= 1
    y[:] = 7
    assert_same([np.asarray(x), np.asarray(row)], [X - 1, np.full(2, 7.0)])
    assert_same(tape.gradient(loss, [x, row]), [4 * X**3 * [0, 1, 1], 2 * X[1:] ** 2])


def test_a_source_that_was_written_to_means_its_last_value():
    with Tape() as tape:
        x = tape.watch(X)
        out = fnp.zeros(3)
        out[1:] = x[:2]
        out *= 3
        loss = np.sum(out**2)
    assert_same(tape.gradient(loss, [out, x]), [6 * np.r_[0, X[:2]], 18 * np.r_[X[:2], 0]])


def test_copies_and_views_have_gradients_of_their_own():
    with Tape() as tape:
        x = tape.watch(X)
        copied, view, assigned = x.copy(), x[1:], np.zeros_like(x)
        assigned[...] = x
        loss = np.sum(2 * x + 3 * copied + 7 * assigned) + 5 * view[0]
    found = tape.gradient(loss, [x, copied, view, assigned])
    assert_same(
        found, [np.array([12.0, 17, 12]), np.full(3, 3.0), np.array([5.0, 0]), np.full(3, 7.0)]
    )


def test_only_the_requested_gradients_are_computed():
    without_rule = fnad.custom_function(lambda ctx, x: x)
    with Tape() as tape:
        x, y = tape.watch((2.0, 3.0))
        hidden = without_rule(x)
        loss = hidden * y
    assert tape.gradient(loss, [hidden, y]) == [3, 2]


def test_tapes_nest():
    with Tape() as third:
        x = third.watch(2.0)
        with Tape() as second:
            second_x = second.watch(x)
            with Tape() as first:
                first_x = first.watch(second_x)
                y = np.sin(first_x) + saves_intermediate(first_x, 1.0)
                square = first_x * first_x
            dy, dsquare = first.gradient(y, first_x), first.gradient(square, first_x)
        ddy, ddsquare = second.gradient(dy, second_x), second.gradient(dsquare, first_x)
        reused = y * 2
    assert_same(third.gradient(ddy, x), -3 * np.cos(2.0))
    assert (ddsquare, third.gradient(ddsquare, x)) == (2, 0)
    assert_same(third.gradient(reused, [x, y]), [6 * np.cos(2.0), 2.0])
    assert_same(first.gradient(y, first_x), 3 * np.cos(2.0))


def test_it_composes_with_the_transforms():
    def by_tape(x):
        with Tape() as tape:
            x = tape.watch(x)
            y = lax.scan(lambda c, _: (jit(np.sin)(c), None), x, None, length=2)[0]
            loss = np.sum(vmap(grad(np.cos))(y))
        return tape.gradient(loss, x)

    want = grad(lambda x: -np.sum(np.sin(np.sin(np.sin(x)))))
    assert_same(by_tape(X), want(X))
    assert_same(jit(vmap(by_tape))(W), vmap(want)(W))
    assert_same(fnad.jacfwd(by_tape)(X), fnad.jacrev(want)(X))


def test_nodes_recording_and_clear():
    tape = Tape()
    assert (tape.recording, len(tape), tape.nodes) == (False, 0, [])
    with tape:
        x = tape.watch(X)
        loss = np.sum(saves_intermediate(x.copy(), X) * 2)
        with no_grad():
            assert not tape.recording
            x * x
        assert tape.recording
    custom, product, total = tape.nodes
    assert (len(tape), tape.recording) == (3, False)
    assert [node.operation for node in product.operands] == ["saves_intermediate", "constant"]
    assert (custom.operands[0].operation, custom.shape, total.shape) == ("watch", (3,), ())
    assert total.dtype == np.float64
    assert "loss = np.sum(" in str(total.source)
    tape.clear()
    assert len(tape) == 0
    with pytest.raises(ArgumentError, match=r"since tape\.clear"):
        tape.gradient(loss, x)


def test_a_tape_can_be_cleared_while_it_records():
    x = X
    with Tape() as tape:
        for _ in range(3):
            x = tape.watch(x)
            step = tape.gradient(np.sum(x * x), x)
            with no_grad():
                x = x - step / 4
                tape.clear()
    assert_same(x, X / 8)
    assert len(tape) == 0


def test_a_kept_value_does_not_keep_the_recording():
    class Saved:
        pass

    @fnad.custom_function
    def keeping(ctx, x):
        ctx.saved = Saved()
        references.append(weakref.ref(ctx.saved))
        return x

    references = []
    with Tape() as tape:
        loss = keeping(tape.watch(1.0))
    del tape
    gc.collect()
    assert (references[0](), float(loss)) == (None, 1)


def test_threads_do_not_see_each_others_tapes():
    seen = []

    def work():
        seen.extend([tape.recording, type(fnp.ones(2)), grad(np.sin)(0.0)])

    with Tape() as tape, no_grad():
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
    assert (seen, len(tape)) == ([False, np.ndarray, 1], 0)


def test_mistakes():
    with Tape() as tape:
        x = tape.watch(X)
        y = x * x
        with pytest.raises(DtypeError, match="floating-point"):
            tape.watch(1)
        with pytest.raises(ArgumentError, match="recording already"):
            tape.__enter__()
    for call, message in [
        (lambda: tape.gradient(y, x), "scalar output"),
        (lambda: tape.gradient(y, X, X), "source of tape.gradient is not on this tape"),
        (lambda: tape.gradient(y.sum(), x), "output of tape.gradient is not on this tape"),
        (lambda: tape.watch(X), "inside the tape's"),
    ]:
        with pytest.raises(ArgumentError, match=message):
            call()
    with pytest.raises(TracedValueError), Tape() as tape:
        np.zeros(3)[0] = tape.watch(1.0)
    assert type(fnp.ones(2)) is np.ndarray
