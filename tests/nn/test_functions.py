"""`fnad.nn` against its definitions, under every transform, at extremes and on bad input."""

import tracemalloc
from functools import partial

import numpy as np
import pytest
import scipy.ndimage
import scipy.signal
import scipy.special

import fnad
from fnad import errors, nn
from fnad.primitives import convolution
from tests.nn import references
from tests.oracles import assert_same, check_function, normal

X, IMAGES, KERNEL = normal(3, 4), normal(2, 4, 5, 6), normal(6, 2, 3, 2)
LABELS, KEY = np.array([3, 0, 1]), fnad.random.key(0)
MASK = np.array([True, False, True, True])
VECTOR, HEADS = normal(4), normal(3, 2, 4)
VOLUMES, HIDDEN = normal(2, 2, 4, 3, 3), normal(3, 2)


def standardised(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def causal_attention(q, k, v):
    scores = np.where(np.tri(3, dtype=bool), np.einsum("thf,shf->hts", q, k) / 2, -np.inf)
    return np.einsum("hts,shf->thf", scipy.special.softmax(scores, -1), v)


def grouped_convolution(x, kernel):
    seen = references.patches(x.reshape(2, 2, 2, 5, 6), (3, 2), (2, 1), (1, 2), [(1, 1), (0, 0)])
    return np.einsum("ngchwij,gocij->ngohw", seen, kernel.reshape(2, 3, 2, 3, 2)).reshape(
        2, 6, 3, 4
    )


def windows(x, size, stride, margin=0, fill=0):
    return references.patches(x, [size] * 2, [stride] * 2, (1, 1), [(margin, margin)] * 2, fill)


def correlated(x, weight):
    """A convolution of any rank, with no settings."""
    return np.array([[scipy.signal.correlate(a, w, "valid")[0] for w in weight] for a in x])


def spread(x, weight, stride):
    """A transposed convolution: each element of `x` adds a multiple of the kernel."""
    lengths = (np.array(x.shape[2:]) - 1) * stride + weight.shape[2:]
    y = np.zeros((len(x), weight.shape[1], *lengths))
    for place in np.ndindex(x.shape[2:]):
        region = [slice(i * stride, i * stride + k) for i, k in zip(place, weight.shape[2:])]
        y[..., *region] += np.tensordot(x[..., *place], weight, 1)
    return y


def zoomed(x, size, order, grid_mode=True):
    factors = (1, 1, *np.divide(size, x.shape[2:]))
    return scipy.ndimage.zoom(x, factors, order=order, mode="nearest", grid_mode=grid_mode)


def lstm(x, h, c, weight_ih, weight_hh, bias):
    i, f, g, o = np.split(x @ weight_ih.T + h @ weight_hh.T + bias, 4, -1)
    c = scipy.special.expit(f) * c + scipy.special.expit(i) * np.tanh(g)
    return scipy.special.expit(o) * np.tanh(c), c


def gru(x, h, weight_ih, weight_hh, bias_hh):
    a, b = np.split(x @ weight_ih.T, 3, -1), np.split(h @ weight_hh.T + bias_hh, 3, -1)
    reset, update = scipy.special.expit(a[0] + b[0]), scipy.special.expit(a[1] + b[1])
    return (1 - update) * np.tanh(a[2] + reset * b[2]) + update * h


# Each is the function, its definition, and arguments.
CASES = {
    "relu": (nn.relu, lambda x: np.maximum(x, 0), X),
    "sigmoid": (nn.sigmoid, scipy.special.expit, X),
    "softplus": (nn.softplus, lambda x: np.log1p(np.exp(x)), X),
    "silu": (nn.silu, lambda x: x / (1 + np.exp(-x)), X),
    "gelu": (
        nn.gelu,
        lambda x: x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))),
        X,
    ),
    "exact gelu": (lambda x: nn.gelu(x, False), lambda x: x * scipy.special.ndtr(x), X),
    "softmax": (lambda x: nn.softmax(x, 0), lambda x: scipy.special.softmax(x, 0), X),
    "masked softmax": (
        lambda x: nn.softmax(x, where=MASK),
        lambda x: scipy.special.softmax(np.where(MASK, x, -np.inf), -1),
        X,
    ),
    "log_softmax": (lambda x: nn.log_softmax(x, (0, 1)), scipy.special.log_softmax, X),
    "cross_entropy": (
        lambda x: nn.cross_entropy(x, LABELS),
        lambda x: -scipy.special.log_softmax(x, 1)[np.arange(3), LABELS].mean(),
        X,
    ),
    "soft cross_entropy": (
        lambda x, p: nn.cross_entropy(x, p, axis=0, reduction="none", label_smoothing=0.3),
        lambda x, p: -np.sum((0.7 * p + 0.1) * scipy.special.log_softmax(x, 0), 0),
        X,
        X**2,
    ),
    "linear": (nn.linear, lambda x, w, b: x @ w.T + b, HEADS, X, normal(3)),
    "layer_norm": (
        lambda x, w, b: nn.layer_norm(x, weight=w, bias=b),
        lambda x, w, b: standardised(x, -1) * w + b,
        *(X, VECTOR, VECTOR**2),
    ),
    "batch_norm": (
        lambda x, m, v, w: nn.batch_norm(x, m, v, w, training=True, axis=-1),
        lambda x, m, v, w: (
            standardised(x, (0, 1)) * w,
            0.9 * m + 0.1 * x.mean((0, 1)),
            0.9 * v + 0.1 * x.var((0, 1), ddof=1),
        ),
        *(HEADS, VECTOR, VECTOR**2, VECTOR**3),
    ),
    "batch_norm in inference": (
        lambda x, m, v, b: nn.batch_norm(x, m, v, bias=b),
        lambda x, m, v, b: ((x - m) / np.sqrt(v + 1e-5) + b, m, v),
        *(X, VECTOR, 1 + VECTOR**2, VECTOR**3),
    ),
    "dropout": (
        lambda x: nn.dropout(KEY, x, 0.25),
        lambda x: x / 0.75 * (fnad.random.uniform(KEY, x.shape, np.float32) >= 0.25),
        X,
    ),
    "attention": (
        lambda *args: nn.dot_product_attention(*args, is_causal=True),
        causal_attention,
        *(normal(3, 2, 4, seed=seed) for seed in range(3)),
    ),
    "conv2d": (
        lambda x, w: nn.conv2d(x, w, stride=(2, 1), padding=(1, 0), dilation=(1, 2), groups=2),
        grouped_convolution,
        *(IMAGES, KERNEL),
    ),
    "conv1d": (
        lambda x, w, b: nn.conv1d(x, w, b, stride=2, padding=1),
        lambda x, w, b: correlated(np.pad(x, [(0, 0), (0, 0), (1, 1)]), w)[..., ::2] + b[:, None],
        *(HEADS, normal(4, 2, 3), VECTOR),
    ),
    "conv3d": (
        lambda x, w: nn.conv3d(x, w, stride=(2, 1, 1)),
        lambda x, w: correlated(x, w)[:, :, ::2],
        *(VOLUMES, normal(3, 2, 2, 1, 2)),
    ),
    "conv_transpose1d": (
        lambda x, w, b: nn.conv_transpose1d(x, w, b, stride=2, padding=1, output_padding=1),
        lambda x, w, b: spread(x, w, 2)[..., 1:] + b[:, None],
        *(HEADS, normal(2, 4, 3), VECTOR),
    ),
    "conv_transpose2d": (
        lambda x, w: nn.conv_transpose2d(x, w, stride=2, groups=2),
        lambda x, w: np.hstack([spread(x[:, :2], w[:2], 2), spread(x[:, 2:], w[2:], 2)]),
        *(IMAGES, KERNEL[:4]),
    ),
    "nearest": (
        lambda x: nn.interpolate(x, scale_factor=(2, 0.5)),
        lambda x: x.repeat(2, 2)[..., ::2],
        IMAGES,
    ),
    "bilinear": (
        lambda x: nn.interpolate(x, (8, 4), mode="bilinear"),
        lambda x: zoomed(x, (8, 4), 1),
        IMAGES,
    ),
    "linear with aligned corners": (
        lambda x: nn.interpolate(x, 9, mode="linear", align_corners=True),
        lambda x: zoomed(x, [9], 1, grid_mode=False),
        HEADS,
    ),
    "group_norm": (
        lambda x, w, b: nn.group_norm(x, 2, w, b),
        lambda x, w, b: (
            standardised(x.reshape(4, -1), 1).reshape(x.shape) * w[:, None, None] + b[:, None, None]
        ),
        *(IMAGES, VECTOR, VECTOR**2),
    ),
    "lstm_cell": (
        lambda x, h, c, *weights: nn.lstm_cell(x, (h, c), *weights),
        lstm,
        *(X, HIDDEN, HIDDEN**2, normal(8, 4), normal(8, 2), normal(8)),
    ),
    "gru_cell": (
        lambda x, h, w, u, b: nn.gru_cell(x, h, w, u, bias_hh=b),
        gru,
        *(X, HIDDEN, normal(6, 4), normal(6, 2), normal(6)),
    ),
    "tiled max_pool2d": (
        lambda x: nn.max_pool2d(x, 2),
        lambda x: windows(x, 2, 2).max((-2, -1)),
        IMAGES,
    ),
    "max_pool2d": (
        lambda x: nn.max_pool2d(x, 3, 2, 1),
        lambda x: windows(x, 3, 2, 1, -np.inf).max((-2, -1)),
        IMAGES,
    ),
    "avg_pool2d": (
        lambda x: nn.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
        lambda x: np.nanmean(windows(x, 3, 2, 1, np.nan), (-2, -1)),
        IMAGES,
    ),
}
every_case = pytest.mark.parametrize("name", CASES)


@every_case
def test_matches_its_definition_under_every_transform(name):
    function, definition, *args = CASES[name]
    result = function(*args)
    assert_same(result, definition(*args))
    assert not any(np.shares_memory(y, x) for y in fnad.tree.leaves(result) for x in args)
    check_function(function, *args, order=2)


@every_case
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_narrow_dtypes_are_kept(name, dtype):
    import ml_dtypes

    function, definition, *args = CASES[name]
    args = [x.astype(dtype) for x in args]
    want = fnad.tree.leaves(definition(*[x.astype(float) for x in args]))
    result_dtype = "float32" if "cross_entropy" in name else dtype
    tolerance = float(ml_dtypes.finfo(dtype).eps) * (8 if dtype == "float32" else 2)
    assert_same(function(*args), [y.astype(result_dtype) for y in want], tolerance)
    grads = fnad.grad(lambda args: fnad.tree.leaves(function(*args))[0].sum())(args)
    assert all(g.dtype == dtype for g in grads)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", ["float64", "float32", "float16"])
@pytest.mark.parametrize(
    "function",
    [
        *(nn.sigmoid, nn.softplus, nn.silu, nn.gelu, nn.softmax, nn.log_softmax, nn.layer_norm),
        lambda x: nn.cross_entropy(x, 0),
    ],
)
def test_large_logits_stay_finite(function, dtype):
    x = np.array([-3e4, -800, 0, 800, 3e4], dtype)
    both = lambda x: (function(x), fnad.grad(lambda x: np.max(function(x)))(x))
    assert fnad.optim.all_finite((both(x), fnad.jit(both)(x)))


def test_gelu_has_a_slope_where_the_cube_overflows():
    x = np.float32([-1e30, 1e30])
    assert_same(fnad.vmap(fnad.grad(nn.gelu))(x), np.float32([0, 1]))


def test_relu_keeps_nan_and_has_no_slope_at_zero():
    assert_same(nn.relu(np.array([np.nan, -np.inf, 2])), np.array([np.nan, 0, 2]))
    assert fnad.grad(nn.relu)(0.0) == 0


def test_max_pool_shares_ties():
    grad = fnad.grad(lambda x: nn.max_pool2d(x, 2).sum())(np.array([[[[1.0, 1], [1, 0]]]]))
    assert_same(grad.ravel(), np.array([1, 1, 1, 0]) / 3)


def test_a_query_that_attends_nowhere_gives_zeros_and_finite_gradients():
    mask = np.array([[True], [False], [True]])
    attend = lambda x: nn.dot_product_attention(x, x, x, mask=mask)
    assert not attend(HEADS)[1].any()
    fnad.check_grads(attend, [HEADS])


def test_impossible_classes_cost_nothing_unless_chosen():
    logits = np.array([[0, -np.inf, 0]])
    for labels in (np.array([0]), np.array([[0.5, 0, 0.5]])):
        loss, grad = fnad.value_and_grad(nn.cross_entropy)(logits, labels)
        assert loss == pytest.approx(np.log(2))
        assert np.isfinite(grad).all()
    assert nn.cross_entropy(logits, [1]) == np.inf


def test_ignored_labels_leave_the_mean():
    assert_same(
        nn.cross_entropy(X, np.array([3, -100, 1]), ignore_index=-100),
        nn.cross_entropy(X[::2], LABELS[::2]),
    )


def test_one_hot():
    assert_same(nn.one_hot(LABELS, 4), np.eye(4)[LABELS])
    columns = lambda labels: nn.one_hot(labels, 4, dtype=np.int8, axis=0)
    assert_same(columns(LABELS), np.eye(4, dtype=np.int8)[:, LABELS])
    check_function(columns, LABELS)


def test_dropout_keeps_the_mean():
    y = nn.dropout(KEY, np.ones(40_000), 0.3)
    assert np.mean(y == 0) == pytest.approx(0.3, abs=0.01)
    assert y.mean() == pytest.approx(1, abs=0.02)
    assert_same(fnad.jit(nn.dropout)(KEY, np.ones(40_000), 0.3), y)
    assert_same([nn.dropout(KEY, X, 0), nn.dropout(None, X, training=False)], [X, X])
    assert_same(fnad.vjp(lambda x: nn.dropout(KEY, x, 1), X)[1](X), [np.zeros_like(X)])


def test_nearest_keeps_integers_and_does_not_round_across_a_border():
    x = np.arange(49, dtype=np.uint8)[None, None]
    assert_same(nn.interpolate(x, scale_factor=49), x.repeat(49, 2))
    assert_same(nn.interpolate(x, scale_factor=1.1)[0, 0], np.uint8(np.arange(53) * 10 // 11))
    assert_same(nn.interpolate(x, 7, mode="nearest-exact"), x[..., 3::7])


def test_bicubic_has_the_weights_of_keys():
    impulse = np.eye(1, 7, 3)[None, None]
    got = nn.interpolate(impulse, (1, 13), mode="bicubic", align_corners=True)
    assert_same(got.ravel(), np.array([0, 0, 0, -3, 0, 19, 32, 19, 0, -3, 0, 0, 0]) / 32)


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
def test_resizing_to_the_same_size_copies(mode):
    x = np.where(IMAGES > 1, np.inf, IMAGES)
    y = nn.interpolate(x, scale_factor=1, mode=mode)
    assert_same(y, x)
    assert not np.shares_memory(x, y)


def test_output_padding_may_exceed_the_stride_of_a_dilated_kernel():
    y = nn.conv_transpose1d([[[1, 2]]], [[[1, 10]]], padding=1, output_padding=2, dilation=3)
    assert_same(y, np.array([[[2, 0, 10, 20, 0]]]))


def test_settings_may_be_arrays():
    assert_same(
        nn.conv2d(IMAGES, KERNEL, None, np.array([2, 1]), np.array([1, 0]), (1, 2), 2),
        grouped_convolution(IMAGES, KERNEL),
    )


def test_empty_batches_of_signals_and_volumes():
    assert nn.conv3d(VOLUMES[:0], VOLUMES).shape == (0, 2, 1, 1, 1)
    assert nn.conv_transpose1d(HEADS[:0], normal(2, 1, 2)).shape == (0, 1, 5)
    assert nn.interpolate(nn.group_norm(HEADS[:0], 2), 7, mode="linear").shape == (0, 2, 7)
    assert nn.gru_cell(X[:0], HIDDEN[:0], normal(6, 4), normal(6, 2)).shape == (0, 2)


def test_empty_batches():
    assert nn.softmax(np.zeros((2, 0))).shape == (2, 0)
    assert nn.max_pool2d(nn.conv2d(IMAGES[:0], KERNEL, groups=2), 2).shape == (0, 6, 1, 2)


@pytest.mark.parametrize("stride", [1, 2, 3])
@pytest.mark.parametrize(("chunk", "largest"), [(3000, 10**6), (300, 300), (1, 1)])
def test_chunks_and_bands_change_nothing(monkeypatch, stride, chunk, largest):
    args = normal(7, 4, 11, 6), KERNEL

    def results(x, kernel):
        y, pullback = fnad.vjp(lambda x, w: nn.conv2d(x, w, None, stride, 1, 2, 2), x, kernel)
        return y, pullback(np.cos(y))

    whole = results(*args)
    monkeypatch.setattr(convolution, "_CHUNK", chunk)
    monkeypatch.setattr(convolution, "_LARGEST_EXAMPLE", largest)
    assert_same(results(*args), whole)
    assert_same(fnad.jit(results)(*args), whole)


@pytest.mark.parametrize("shape", [(64, 2, 64, 64), (1, 2, 512, 512)])
def test_convolution_never_holds_all_its_patches(shape):
    x, kernel = np.ones(shape, np.float32), np.ones((1, 2, 9, 9), np.float32)
    tracemalloc.start()
    fnad.grad(lambda x, w: nn.conv2d(x, w, padding="same").sum(), (0, 1))(x, kernel)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 81 * x.nbytes / 3


def upsample(**options):
    return lambda x: nn.conv_transpose2d(x, KERNEL[:4], **options)


def attend(**options):
    return lambda *args: nn.dot_product_attention(*args, **options)


@pytest.mark.parametrize("transform", [lambda f: f, fnad.jit], ids=["eager", "jit"])
@pytest.mark.parametrize(
    ("function", "args", "error", "message"),
    [
        (nn.conv2d, (IMAGES[0], KERNEL), errors.ShapeError, r"\(4, 5, 6\)"),
        (nn.conv2d, (IMAGES, KERNEL[0]), errors.ShapeError, r"\(2, 3, 2\)"),
        (nn.conv2d, (IMAGES, KERNEL), errors.ShapeError, r"\(2, 4, 5, 6\).*\(6, 2, 3, 2\)"),
        (nn.conv2d, (IMAGES, normal(1, 4, 6, 2)), errors.ShapeError, r"\(6, 2\).*larger.*\(5, 6\)"),
        (nn.conv2d, (IMAGES[:, :2], KERNEL, VECTOR), errors.ShapeError, r"bias.*\(6,\).*\(4,\)"),
        (lambda x: nn.conv2d(x, x, stride=0), (IMAGES,), ValueError, "stride.*0"),
        (lambda x: nn.conv2d(x, x, padding="full"), (IMAGES,), ValueError, "padding.*full"),
        (lambda x: nn.conv2d(x, x, stride=2, padding="same"), (IMAGES,), ValueError, "stride of 1"),
        (nn.conv1d, (IMAGES, HEADS), errors.ShapeError, r"channels, length\].*\(2, 4, 5, 6\)"),
        (nn.conv3d, (VOLUMES, KERNEL), errors.ShapeError, r"weight.*depth.*\(6, 2, 3, 2\)"),
        (nn.conv3d, (VOLUMES[:, :, :2], VOLUMES), errors.ShapeError, r"\(4, 3, 3\).*larger"),
        (partial(nn.conv1d, stride=(1, 1)), (HEADS, HEADS), errors.ArgumentError, "stride.*of 1"),
        (partial(nn.conv1d, groups=1.0), (HEADS, HEADS), errors.ArgumentError, "groups.*integer"),
        (nn.conv_transpose2d, (IMAGES, KERNEL), errors.ShapeError, "first axis.* 4 input"),
        (nn.conv_transpose2d, (IMAGES, IMAGES.T[:4], VECTOR), errors.ShapeError, r"bias.*\(5,\)"),
        (upsample(groups=3), (IMAGES,), errors.ShapeError, "groups=3"),
        (upsample(output_padding=1), (IMAGES,), ValueError, "output_padding 1.*stride"),
        (upsample(padding=4), (IMAGES,), errors.ShapeError, r"size \(-1, -1\)"),
        (upsample(padding="same"), (IMAGES,), errors.ArgumentError, "padding.*same"),
        (nn.interpolate, (IMAGES,), errors.ArgumentError, "either size or scale_factor"),
        (partial(nn.interpolate, size=2), (X,), errors.ShapeError, r"\(3, 4\)"),
        (partial(nn.interpolate, size=0), (HEADS,), ValueError, "size.*at least 1"),
        (partial(nn.interpolate, scale_factor=0.1), (HEADS,), ValueError, "leave a pixel"),
        (partial(nn.interpolate, scale_factor=np.nan), (HEADS,), ValueError, "nan"),
        (partial(nn.interpolate, scale_factor=[2]), (IMAGES,), ValueError, "sequence of 2"),
        (partial(nn.interpolate, size=2, mode="area"), (HEADS,), ValueError, "bicubic.*'area'"),
        (partial(nn.interpolate, size=2, mode="linear"), (IMAGES,), errors.ShapeError, "length"),
        (partial(nn.interpolate, size=2, align_corners=True), (HEADS,), ValueError, "'nearest'"),
        (lambda x: nn.group_norm(x, 3), (IMAGES,), errors.ShapeError, r"=3.*\(2, 4, 5, 6\)"),
        (lambda x: nn.group_norm(x, 2, VECTOR), (HEADS,), errors.ShapeError, r"weight.*\(2,\)"),
        (nn.lstm_cell, (X[:2], HIDDEN[:2], X, X), errors.ArgumentError, r"pair \(h, c\)"),
        (
            nn.lstm_cell,
            (X, (X[:, :1], X), X.T @ X, X.T[:, :1]),
            errors.ShapeError,
            r"c must.*\(3, 1\)",
        ),
        (nn.gru_cell, (X, HIDDEN[0], X, X), errors.ShapeError, "same leading axes"),
        (nn.gru_cell, (X, HIDDEN, X, X), errors.ShapeError, r"weight_ih.*\(6, 4\).*\(3, 4\)"),
        (lambda x: nn.max_pool2d(x, 7), (IMAGES,), errors.ShapeError, "larger"),
        (lambda x: nn.avg_pool2d(x, 2, padding=2), (IMAGES,), ValueError, "over half"),
        (nn.linear, (X, X.T), errors.ShapeError, r"\(3, 4\) and \(4, 3\)"),
        (nn.cross_entropy, (X, np.array([0, 4, 1])), IndexError, "label 4 .* 4 classes"),
        (nn.cross_entropy, (X, np.array([0, -1, 1])), IndexError, "label -1 "),
        (nn.cross_entropy, (X, LABELS[:2]), errors.ShapeError, r"\(3, 4\).*\(2,\)"),
        (nn.cross_entropy, (X, LABELS * 1.0), errors.ShapeError, "integer labels"),
        (lambda labels: nn.one_hot(labels, 3), (LABELS,), IndexError, "label 3 "),
        (lambda labels: nn.one_hot(labels, 3), (X,), errors.DtypeError, "integer labels"),
        (nn.dropout, (KEY, X, 1.5), ValueError, r"\[0, 1\], but is 1.5"),
        (nn.dropout, (KEY, X, np.nan), ValueError, "nan"),
        (lambda x: nn.dropout(KEY, x, -0.5, False), (X,), ValueError, "-0.5"),
        (nn.layer_norm, (X, VECTOR), errors.ArgumentError, "normalized_shape"),
        (lambda x: nn.layer_norm(x, 3), (X,), errors.ShapeError, r"\(3, 4\).*\(3,\)"),
        (nn.batch_norm, (X.T, VECTOR, VECTOR), errors.ShapeError, r"running_mean.*\(3,\).*\(4,\)"),
        (nn.batch_norm, (X, None, None), errors.ArgumentError, "training"),
        (nn.batch_norm, (X[:1], None, None, None, None, True), errors.ShapeError, "two values"),
        (attend(), (HEADS, HEADS[..., :3], HEADS), errors.ShapeError, r"\(3, 2, 3\)"),
        (attend(mask=np.ones((3, 3))), (HEADS,) * 3, errors.DtypeError, "boolean"),
        (attend(mask=MASK), (HEADS,) * 3, errors.ShapeError, r"\(4,\).*\(2, 3, 3\)"),
        (attend(bias=np.eye(3, dtype=bool)), (HEADS,) * 3, errors.ArgumentError, "`mask`"),
        (nn.softmax, (X * 1j,), errors.DtypeError, "complex128"),
    ],
)
def test_bad_input(transform, function, args, error, message):
    with pytest.raises(error, match=message):
        transform(function)(*args)
