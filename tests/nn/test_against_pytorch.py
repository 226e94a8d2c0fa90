"""Values and gradients of `fnad.nn` and `fnad.optim`, beside PyTorch's."""

from functools import partial

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

import fnad
from fnad import nn, optim
from tests.oracles import assert_same, normal

pytestmark = pytest.mark.peers
often = settings(max_examples=max(settings().max_examples, 40))

small = st.integers(1, 3)
shapes = array_shapes(min_dims=1, max_dims=3, max_side=5)


def pairs(low, high):
    return st.integers(low, high) | st.tuples(st.integers(low, high), st.integers(low, high))


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(scope="module")
def F(torch):
    return torch.nn.functional


def assert_agrees(ours, theirs, *args):
    """In value and in each gradient, with and without jit. Both must refuse the same shapes."""
    import torch

    tensors = [torch.tensor(x, requires_grad=True) for x in args]
    try:
        out = theirs(*tensors)
    except RuntimeError:
        with pytest.raises(ValueError, match=r"kernel|padding"):
            ours(*args)
        return
    assume(torch.isfinite(out).all())
    weights = normal(*out.shape, seed=9)
    grads = torch.autograd.grad(out, tensors, torch.tensor(weights))

    def both(*args):
        value, pullback = fnad.vjp(ours, *args)
        return value, *pullback(weights)

    for function in (both, fnad.jit(both)):
        for got, want in zip(function(*args), (out.detach(), *grads), strict=True):
            np.testing.assert_allclose(got, want.numpy(), rtol=1e-9, atol=1e-10, strict=True)


@pytest.mark.parametrize("name", ["relu", "sigmoid", "softplus", "silu"])
@given(shape=shapes)
def test_activations(F, name, shape):
    assert_agrees(getattr(nn, name), getattr(F, name), 3 * normal(*shape))


@given(shape=shapes, approximate=st.booleans())
def test_gelu(F, shape, approximate):
    theirs = lambda x: F.gelu(x, approximate="tanh" if approximate else "none")
    assert_agrees(lambda x: nn.gelu(x, approximate), theirs, 3 * normal(*shape))


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
@given(shape=shapes, axis=st.integers(-1, 0), size=st.sampled_from([1, 1000]))
def test_softmax(F, name, shape, axis, size):
    ours, theirs = getattr(nn, name), getattr(F, name)
    assert_agrees(lambda x: ours(x, axis), lambda x: theirs(x, axis), size * normal(*shape))


@often
@given(
    shape=array_shapes(min_dims=2, max_dims=4, max_side=4),
    reduction=st.sampled_from(["mean", "sum", "none"]),
    smoothing=st.sampled_from([0.0, 0.2]),
    kind=st.sampled_from(["classes", "ignoring", "probabilities"]),
)
def test_cross_entropy(torch, F, shape, reduction, smoothing, kind):
    options = {"reduction": reduction, "label_smoothing": smoothing}
    ours = lambda x, labels: nn.cross_entropy(x, labels, axis=1, **options)
    theirs = lambda x, labels: F.cross_entropy(x, torch.as_tensor(labels), **options)
    if kind == "probabilities":
        return assert_agrees(ours, theirs, normal(*shape), abs(normal(*shape, seed=1)))
    labels = np.random.default_rng(0).integers(shape[1], size=(shape[0], *shape[2:]))
    if kind == "ignoring":
        labels.flat[1::2] = options["ignore_index"] = -1
    assert_agrees(lambda x: ours(x, labels), lambda x: theirs(x, labels), normal(*shape))


@given(shape=shapes, outputs=small, biased=st.booleans())
def test_linear(F, shape, outputs, biased):
    args = normal(*shape), normal(outputs, shape[-1], seed=1), normal(outputs, seed=2)
    assert_agrees(nn.linear, F.linear, *args[: 2 + biased])


@given(shape=shapes, rank=small, affine=st.integers(0, 2))
def test_layer_norm(F, shape, rank, affine):
    last = shape[-rank:]
    args = normal(*shape), normal(*last, seed=1), normal(*last, seed=2)
    call = lambda f: lambda x, *rest: f(x, last, *rest, eps=1e-3)
    assert_agrees(call(nn.layer_norm), call(F.layer_norm), *args[: 1 + affine])


@often
@given(
    shape=array_shapes(min_dims=2, max_dims=4, min_side=2, max_side=4),
    axis=st.integers(-2, 1),
    training=st.booleans(),
    affine=st.booleans(),
)
def test_batch_norm(torch, F, shape, axis, training, affine):
    mean, variance, weight, bias = (normal(shape[axis], seed=seed) ** 2 for seed in range(4))
    options, running = {"training": training, "momentum": 0.3}, []

    def theirs(x, *rest):
        running[:] = torch.tensor(mean), torch.tensor(variance)
        return F.batch_norm(x.movedim(axis, 1), *running, *rest, **options).movedim(1, axis)

    ours = lambda x, *rest: nn.batch_norm(x, mean, variance, *rest, axis=axis, **options)
    args = (normal(*shape), weight, bias)[: 1 + 2 * affine]
    assert_agrees(lambda *args: ours(*args)[0], theirs, *args)
    assert_same(ours(*args)[1:], [statistic.numpy() for statistic in running])


@often
@given(
    sizes=st.tuples(*[small] * 7),
    kind=st.sampled_from(["plain", "causal", "masked", "biased"]),
    scale=st.sampled_from([None, 0.7]),
)
def test_attention(torch, F, sizes, kind, scale):
    batch, queries, keys, groups, sharing, features, width = sizes
    args = [
        normal(batch, queries, groups * sharing, features),
        normal(batch, keys, groups, features, seed=1),
        normal(batch, keys, groups, width, seed=2),
        *[normal(groups * sharing, queries, keys)] * (kind == "biased"),
    ]
    mask = normal(batch, 1, queries, keys) > -0.3 if kind == "masked" else None
    options = {"scale": scale, "is_causal": kind == "causal"}

    def theirs(q, k, v, bias=None):
        heads_first = [x.transpose(1, 2) for x in (q, k, v)]
        extra = bias if mask is None else torch.tensor(mask)
        out = F.scaled_dot_product_attention(*heads_first, extra, enable_gqa=True, **options)
        return out.transpose(1, 2)

    assert_agrees(
        lambda *args: nn.dot_product_attention(*args, mask=mask, **options), theirs, *args
    )


images = st.tuples(small, small, st.integers(2, 9), st.integers(2, 9))


@often
@pytest.mark.filterwarnings("ignore:Using padding='same'")
@given(
    shape=images,
    kernel=st.tuples(small, st.integers(1, 4), st.integers(1, 4)),
    stride=pairs(1, 3),
    padding=pairs(0, 3) | st.sampled_from(["same", "valid"]),
    dilation=pairs(1, 2),
    groups=small,
)
def test_conv2d(F, shape, kernel, stride, padding, dilation, groups):
    (n, inputs, *image), (outputs, *size) = shape, kernel
    args = normal(n, groups * inputs, *image), normal(groups * outputs, inputs, *size, seed=1)
    call = lambda f: lambda *args: f(*args, stride, padding, dilation, groups)
    assert_agrees(call(nn.conv2d), call(F.conv2d), *args, normal(groups * outputs))


@st.composite
def convolutions(draw, rank):
    """An input, a weight as `conv` takes it, and the settings that every convolution has."""
    each = lambda low, high: st.tuples(*[st.integers(low, high)] * rank)
    n, inputs, outputs, groups = (draw(small) for _ in range(4))
    x = normal(n, groups * inputs, *draw(each(1, 7)))
    weight = normal(groups * outputs, inputs, *draw(each(1, 3)), seed=1)
    stride, padding, dilation = (draw(small | each(low, 3)) for low in (1, 0, 1))
    return x, weight, {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}


@often
@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("rank", [1, 3])
@given(data=st.data(), same=st.booleans())
def test_conv1d_and_conv3d(F, rank, data, same):
    x, weight, options = data.draw(convolutions(rank))
    options |= {"padding": "same", "stride": 1} if same else {}
    call = lambda module: lambda *args: getattr(module, f"conv{rank}d")(*args, **options)
    assert_agrees(call(nn), call(F), x, weight, normal(len(weight)))


@often
@pytest.mark.parametrize("rank", [1, 2])
@given(data=st.data(), extra=st.integers(0, 2))
def test_conv_transpose(F, rank, data, extra):
    x, weight, options = data.draw(convolutions(rank))
    weight = normal(x.shape[1], *weight.shape[1:], seed=1)
    name, bias = f"conv_transpose{rank}d", normal(weight.shape[1] * options["groups"])
    call = lambda module: partial(getattr(module, name), output_padding=extra, **options)
    assert_agrees(call(nn), call(F), x, weight, bias)


@often
@pytest.mark.parametrize(
    ("mode", "rank"),
    [
        *[("nearest", 1), ("nearest", 2), ("nearest", 3), ("nearest-exact", 2)],
        *[("linear", 1), ("bilinear", 2), ("bicubic", 2), ("trilinear", 3)],
    ],
)
@given(data=st.data(), by_size=st.booleans(), corners=st.booleans())
def test_interpolate(F, mode, rank, data, by_size, corners):
    each = lambda element: data.draw(st.tuples(*[element] * rank))
    x = normal(2, 2, *each(st.integers(3, 9)))
    options = {"mode": mode, "align_corners": None if "nearest" in mode else corners}
    if by_size:
        options["size"] = each(st.integers(1, 12))
    else:
        options["scale_factor"] = each(st.sampled_from([1 / 3, 0.5, 0.75, 1.0, 1.5, 1.7, 2.0, 3.0]))
    assert_agrees(partial(nn.interpolate, **options), partial(F.interpolate, **options), x)


@given(sizes=st.tuples(small, small), rest=array_shapes(min_dims=0, max_side=3), affine=small)
def test_group_norm(F, sizes, rest, affine):
    groups, channels = sizes[0], sizes[0] * sizes[1]
    args = normal(2, channels, *rest), normal(channels, seed=1), normal(channels, seed=2)
    call = lambda f: lambda x, *rest: f(x, groups, *rest, eps=1e-3)
    assert_agrees(call(nn.group_norm), call(F.group_norm), *args[:affine])


@given(batch=small, inputs=small, hidden=small, biased=st.booleans())
def test_recurrent_cells(torch, batch, inputs, hidden, biased):
    x, h, c = normal(batch, inputs), normal(batch, hidden, seed=1), normal(batch, hidden, seed=2)

    def weights(gates):
        shapes = [(inputs,), (hidden,), (), ()][: 2 + 2 * biased]
        return [normal(gates * hidden, *shape, seed=3 + i) for i, shape in enumerate(shapes)]

    assert_agrees(nn.gru_cell, torch.gru_cell, x, h, *weights(3))
    ours = lambda x, h, c, *rest: np.stack(nn.lstm_cell(x, (h, c), *rest))
    theirs = lambda x, h, c, *rest: torch.stack(torch.lstm_cell(x, (h, c), *rest))
    assert_agrees(ours, theirs, x, h, c, *weights(4))


pooling = {"size": pairs(1, 4), "stride": st.none() | pairs(1, 3), "padding": pairs(0, 1)}


@often
@given(shape=images, dilation=pairs(1, 2), ceil=st.booleans(), **pooling)
def test_max_pool2d(F, shape, size, stride, padding, dilation, ceil):
    call = lambda f: lambda x: f(x, size, stride, padding, dilation, ceil_mode=ceil)
    assert_agrees(call(nn.max_pool2d), call(F.max_pool2d), normal(*shape))


@often
@given(shape=images, ceil=st.booleans(), count_padding=st.booleans(), **pooling)
def test_avg_pool2d(F, shape, size, stride, padding, ceil, count_padding):
    call = lambda f: lambda x: f(x, size, stride, padding, ceil, count_padding)
    assert_agrees(call(nn.avg_pool2d), call(F.avg_pool2d), normal(*shape))


@pytest.mark.parametrize(
    ("name", "options", "dtype"),
    [
        ("SGD", {}, complex),
        ("SGD", {"momentum": 0.9}, complex),
        ("SGD", {"momentum": 0.9, "nesterov": True}, float),
        ("Adam", {}, float),
        ("AdamW", {"weight_decay": 0.1}, float),
    ],
)
def test_optimisers_take_the_same_path(torch, name, options, dtype):
    start, target = normal(5, dtype=dtype), normal(5, dtype=dtype, seed=1)
    schedule = optim.cosine_decay_schedule(0.1, 20)
    ours = optim.chain(
        optim.clip_by_global_norm(2.0), getattr(optim, name.lower())(schedule, **options)
    )
    params, state = start, ours.init(start)
    tensor = torch.tensor(start, requires_grad=True)
    theirs = getattr(torch.optim, name)([tensor], lr=0.1, **options)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(theirs, 20)
    for _ in range(20):
        grads = fnad.grad(lambda p: (abs(p - target) ** 3).sum())(params)
        updates, state = ours.update(grads, state, params)
        params = optim.apply_updates(params, updates)
        theirs.zero_grad()
        (abs(tensor - torch.tensor(target)) ** 3).sum().backward()
        torch.nn.utils.clip_grad_norm_([tensor], 2.0)  # It adds 1e-6 to the norm.
        theirs.step()
        scheduler.step()
    assert_same(params, tensor.detach().numpy(), rtol=1e-5)
