"""The functions that make, move and pick elements, each taken through every transform."""

from collections import deque

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import fnad
import fnad.numpy as fnp
from tests.oracles import assert_same, check_function, normal

s, v, w, m, q, t = normal(), normal(5), normal(3), normal(3, 4), normal(4, 4), normal(2, 3, 4)
z, v32, empty = normal(5, dtype=complex), normal(5, dtype=np.float32), normal(0, 3)
counts, picks = np.arange(12).reshape(3, 4) * 7 % 11, np.array([2, 0, -1, 2])
one, positive = np.int64(1), np.abs(w) + 0.5


def written(write):
    """A function that lets `write` change a copy of its first argument, and returns that."""

    def function(x, *args):
        x = x.copy()
        write(x, *args)
        return x

    return function


def mark_borders(line, widths, axis, options):
    line[: widths[0]] = line.sum() * options["scale"]


def cases(table):
    rows = [(f"{name}{i}", row) for name, group in table.items() for i, row in enumerate(group)]
    return pytest.mark.parametrize("case", [row for _, row in rows], ids=[name for name, _ in rows])


CREATION = {
    "array": [
        (lambda a, b: fnp.array([[a, 1], [b[0], a * a]]), s, v),
        (lambda a: fnp.array([a, a], np.float32, ndmin=3), v32),
        (lambda a: fnp.asarray(a, complex, order="F"), m),
        (lambda a: (fnp.ascontiguousarray(a.T), fnp.asfortranarray(a), np.copy(a)), m),
        (lambda a: (fnp.require(a, complex, "CW"), fnp.asarray_chkfinite(a)), m),
        (lambda a: (np.astype(a, complex), a.astype(int)), m * 3),
    ],
    "deque": [(lambda a: fnp.array(deque(a, maxlen=2)), m)],
    "like": [(lambda a: np.ones(3, like=a) * fnp.eye(3, like=a) * a, w)],
    "full": [
        (lambda a: fnp.full((2, 3), a), w),
        (lambda a, b: np.full_like(a, b, shape=2), m, s),
        (lambda a: (np.zeros_like(a, int), np.ones_like(a, shape=(1, 2))), m),
    ],
    "linspace": [
        (lambda a, b: np.linspace(a, b, 4), s, w),
        (lambda a: np.linspace(0, a, 4, endpoint=False, retstep=True, axis=-1), v32),
        (lambda a: (np.linspace(a, 1, 1), np.linspace(a, 1, 0)), z),
        (lambda a: np.linspace(a, 20, 4, dtype=int), counts),
    ],
    "logspace": [
        (lambda a: np.logspace(a, 1, 3), w),
        (lambda a: np.logspace(0, [1, 2, 3], 4, False, base=a, axis=1), positive),
    ],
    "geomspace": [
        (lambda a: np.geomspace(a, 7, 4), positive),
        (lambda a: np.geomspace(-a, -7 * a, 3, False, axis=1), positive),
        (lambda a: np.geomspace(a, 1j, 3), z),
    ],
    "meshgrid": [
        (np.meshgrid, v, w),
        (lambda a, b: np.meshgrid(a, b, [1, 2], indexing="ij", sparse=True), v, w),
        (lambda a: np.meshgrid(a, copy=False), m),
    ],
    "diag": [(np.diag, v), (lambda a: np.diag(a, -2), w), (lambda a: np.diag(a, 1), m)],
    "diagflat": [(lambda a: np.diagflat(a, 1), m)],
    "diagonal": [(lambda a: np.diagonal(a, -1, 2, 0), t), (lambda a: a.diagonal(7), m)],
    "triangle": [(np.tril, t), (lambda a: np.triu(a, -1), m), (np.triu, w), (np.tril, counts > 4)],
    "vander": [(np.vander, w), (lambda a: np.vander(a, 4, True), picks), (np.vander, z)],
    "frequencies": [(lambda a: (fnp.fft.fftfreq(5, a), fnp.fft.rfftfreq(4, d=a)), s)],
    "kaiser": [(lambda a: [fnp.kaiser(n, a) for n in (0, 1, 5)], s)],
    "fromfunction": [(lambda a: fnp.fromfunction(lambda i, j: a * i + j, (2, 3)), s)],
    "fromiter": [(lambda a: fnp.fromiter((x * x for x in a), float, 3), v)],
    "r_": [
        (lambda a, b: fnp.r_[0, a, b, 1:3, [4, 5]], s, v),
        (lambda a: fnp.r_[1.5, a, 0], v32),
        (lambda a: (fnp.r_["-1", a, a], fnp.r_["0,2", a[0], a], fnp.r_["1,2,0", a[:, 0], a]), m),
        (lambda a: fnp.r_[a : a + 1 : 3j], s),
        (lambda a, b: (fnp.c_[a, b], fnp.c_[a, np.ones(3)], fnp.c_[a[0], 1]), w, m),
        (lambda a: a[fnp.s_[1:, ::2]], m),
    ],
    "mgrid": [
        (lambda a: (fnp.mgrid[0:a:3j, 1:3], fnp.ogrid[0:a:3j, 1:3], fnp.mgrid[a:2:3j]), s),
    ],
}

VIEWS = {
    "reshape": [
        (lambda a: (a.reshape(4, -1), np.reshape(a, (6, 4), order="F"), a.T.reshape(-1)), t),
        (lambda a: [a.T.ravel(order) for order in "CFAK"] + [a.flatten("F")], t),
        (lambda a: a.reshape(3, 0), empty),
    ],
    "axes": [
        (lambda a: (a.T, a.mT, a.transpose(1, 0, 2), np.swapaxes(a, 0, -1)), t),
        (
            lambda a: (np.moveaxis(a, [0, 1], [-1, 0]), np.rollaxis(a, 2, 1), np.rollaxis(a, 0, 3)),
            t,
        ),
        (lambda a: (np.expand_dims(a, (0, -1)), np.squeeze(a[:1, None], 1), a[:1].squeeze()), m),
    ],
    "atleast": [
        (lambda *a: (np.atleast_1d(*a), np.atleast_2d(*a), np.atleast_3d(*a)), s, v, m, t),
        (np.atleast_2d, v),
    ],
    "broadcast": [
        (lambda a: np.broadcast_to(a, (2, 3)), w),
        (lambda a, b: np.broadcast_arrays(a[:, None], b, 1), w, v),
    ],
    "flip": [(lambda a: (np.flip(a), np.flip(a, (0, -1)), np.flipud(a), np.fliplr(a)), t)],
    "rot90": [(lambda a: [np.rot90(a, k, (2, 0)) for k in range(-1, 4)], t)],
    "windows": [
        (lambda a: sliding_window_view(a, (2, 3)), m),
        (lambda a: sliding_window_view(a, (2, 2), (-1, -1)), t),
    ],
    "parts": [(lambda a: (a.real, a.imag, np.imag(a.real), np.real(a[0])), z)],
    "split": [
        (lambda a: (np.split(a, 2, -1), np.split(a, [1, 5]), np.array_split(a, 3, 1)), m),
        (lambda a: (np.hsplit(a, 3), np.vsplit(a, 2), np.dsplit(a, [1]), np.hsplit(a[0, 0], 2)), t),
        (lambda a: (np.unstack(a, axis=1), np.unstack(a[0])), m),
    ],
}

JOINING = {
    "concatenate": [
        (lambda a, b: np.concatenate([a, b, np.ones((1, 4), int)]), m, q),
        (lambda a, b: np.concatenate((a, b), None, dtype=complex), m, v),
        (lambda a: np.concatenate(a, axis=-1), t),
        (lambda a: np.concatenate([a, 1.5], None), v32),
    ],
    "stack": [
        (lambda a: (np.stack([a, 2 * a], -1), np.stack(a, 1), np.stack([a[0, 0], 1])), m),
        (lambda a: (np.vstack([a, a[0]]), np.hstack([a, a]), np.hstack([a[0], 1])), m),
        (lambda a, b: (np.dstack([a, a]), np.column_stack([a, b])), m, w),
    ],
    "append": [
        (lambda a: (np.append(a, 1), np.append(a, a[:1], 0), np.append([], a)), m),
        (lambda a: np.append(a, 1.5), v32),
    ],
    "block": [
        (lambda a, b: np.block([[a, np.eye(3)], [b[0], np.ones(2), b[0, 0]]]), m, q),
        (lambda a: (np.block(a), np.block([[[a]], [[a]]])), w),
    ],
    "roll": [
        (lambda a: (np.roll(a, 5), np.roll(a, (1, -2), (0, 1)), np.roll(a, [1, 1], 1)), m),
        (lambda a, shift: np.roll(a, shift, 1), m, one),
    ],
    "tile": [(lambda a: (np.tile(a, 2), np.tile(a, (2, 1, 3)), np.tile(a, 0)), m)],
    "repeat": [
        (lambda a: (np.repeat(a, 2), a.repeat(3, 0), np.repeat(a, [1, 0, 2], -2)), m),
        (lambda a: np.repeat(a, 3), s),
    ],
    "resize": [(lambda a: (np.resize(a, (5, 5)), np.resize(a, 2), np.resize(a[:0], 2)), m)],
    "insert": [
        (lambda a, b: (np.insert(a, 1, b, axis=1), np.insert(a, [1, 1, 9], b)), m, w),
        (lambda a: (np.insert(a, slice(0, 4, 2), 7), np.insert(a, [0], [1, 2])), v),
        (lambda a: np.insert(np.arange(3.0), -1, a), s),
    ],
    "delete": [
        (lambda a: (np.delete(a, [0, -1], 1), np.delete(a, slice(1, 9, 2))), m),
        (lambda a, i: (np.delete(a, i, 0), np.delete(a, -i)), m, one),
    ],
    "pad": [
        *[
            (lambda a, mode=mode: np.pad(a, ((1, 2), (9, 0)), mode), m)
            for mode in ("constant", "edge", "wrap", "reflect", "symmetric", "linear_ramp")
        ],
        *[
            (lambda a, mode=mode: np.pad(a, (1, 2), mode, stat_length=((2, 9), (1, 3))), m)
            for mode in ("maximum", "minimum", "mean")
        ],
        (lambda a: np.pad(a, 1, "median"), w),
        (lambda a: np.pad(a, (7, 11), "reflect", reflect_type="odd"), w),
        (lambda a: np.pad(a, (11, 7), "symmetric", reflect_type="odd"), w),
        (lambda a, b: np.pad(a, 1, constant_values=(b, 2)), m, s),
        (lambda a, b: np.pad(a, 2, "linear_ramp", end_values=b), m, s),
        (
            lambda a: (
                np.pad(a, 2, "mean"),
                np.pad(a, 3, "linear_ramp"),
                np.pad(a[:1], 2, "reflect"),
            ),
            counts,
        ),
        (lambda a: np.pad(a, 1, "empty")[1:-1], v),
        (lambda a: np.pad(a, 1, mark_borders, scale=2), m),
        (lambda a: np.pad(a, 1), empty),
    ],
}

SELECTING = {
    "take": [
        (np.take, m, picks),
        (lambda a, i: (a.take(i * 5, 1, mode="wrap"), a.take(i * 5, 0, mode="clip")), m, picks),
        (lambda a: (np.take(a, 1), np.take(a, 1, 1), np.take(a, [[0], [1]], -1)), m),
    ],
    "take_along_axis": [
        (lambda a, i: np.take_along_axis(a, i % 3, 0), m, counts),
        (
            lambda a, i: (np.take_along_axis(a, i[None], 1), np.take_along_axis(a, i, None)),
            m,
            picks,
        ),
    ],
    "choose": [
        (lambda a, i: (np.choose(i % 3, [a, 1, -a[0]]), i.choose(a, mode="wrap")), m, counts),
        (lambda a: np.choose([0, 5, 1, -1], a, mode="clip"), m),
    ],
    "select": [(lambda a: np.select([a < -1, a < 0.5], [a * a, 3], a[0]), v32)],
    "piecewise": [
        (lambda a: np.piecewise(a, [a < 0, a > 1], [np.sin, 2, lambda x: x * x]), m),
        (lambda a: np.piecewise(a, np.arange(5) > 2, [lambda x, k: np.cumsum(x) * k], 3), v),
    ],
    "compress": [(lambda a: (np.compress([0, 1, 1], a, 1), a.compress([True, False, True])), m)],
    "ix_": [(lambda a, i: a[np.ix_(i, [True, False, False, True])], m, picks)],
    "ravel_multi_index": [
        (lambda i: np.ravel_multi_index((i % 3, i), (3, 11), order="F"), counts),
        (lambda i: np.ravel_multi_index(i, (3, 4, 5), ("wrap", "clip", "wrap")), counts),
    ],
    "unravel_index": [
        (
            lambda i: (np.unravel_index(i, (3, 2, 2)), np.unravel_index(i[1, 1], (3, 4), "F")),
            counts,
        ),
    ],
    "indices_from": [
        (lambda a: a[np.diag_indices_from(a)], q),
        (lambda a: (a[np.tril_indices_from(a, -1)], a[np.triu_indices_from(a, k=1)]), m),
    ],
    "apply_along_axis": [
        (lambda a: np.apply_along_axis(lambda x, k: k * x[0] * x[-1], 1, a, 2), t),
        (lambda a: np.apply_along_axis(np.diag, -2, a), t),
        (lambda a: fnp.apply_along_axis(lambda x: [x.sum() * a, a], 0, m), s),
    ],
    "apply_over_axes": [(lambda a: np.apply_over_axes(np.sum, a, [0, -1]), t)],
    "vectorize": [
        (lambda a, b: fnp.vectorize(lambda x, y: x * y + 1)(a[:, None], y=b), w, v),
        (lambda a: fnp.vectorize(lambda x, p: (x * p[0], x + p[1]), excluded={1})(a, [1, 2]), w),
        (lambda a: fnp.vectorize(lambda x, y: x * y.sum(), signature="(n),(k)->(n)")(a, w), t),
        (lambda a: fnp.vectorize(lambda x: x * a, otypes=[complex])([1, 2]), s),
    ],
    "bits": [
        (lambda a: (np.packbits(a > 4), np.packbits(a, 0, "little")), counts),
        (lambda a: np.unpackbits(a.astype(np.uint8), 1, -3, "little"), counts),
        (lambda a: (np.unpackbits(a.astype(np.uint8), count=99), a.view(np.uint64)), counts),
        (lambda a: (a.view(np.uint8), a.view(np.int16).view(np.int32), a.byteswap()), counts),
    ],
    "view": [(lambda a: (a.view(), a.view(float), a.view(float)[:4].view(complex)), z)],
    "scalar_types": [(lambda a: (fnp.float64(a[0]), fnp.complex128(a), fnp.int32(a * 3)), v)],
    "flat": [(lambda a: (a.flat[5], a.T.flat[1:7:2], a.flat[[[0], [3]]], sum(a.flat)), m)],
}

WRITING = {
    "put": [
        (written(lambda a, b: np.put(a, [0, 5, -1, 2], b)), m, w),
        (written(lambda a, i: a.T.put(i * 9, 1.5, "wrap")), m, picks),
    ],
    "put_along_axis": [
        (
            written(lambda a, b: np.put_along_axis(a, np.array([[0], [3], [1]]), b[:, None], 1)),
            m,
            w,
        ),
        (written(lambda a, i: np.put_along_axis(a, i, 0, None)), m, picks),
    ],
    "putmask": [(written(lambda a, b: np.putmask(a, a > 0, b)), m, v)],
    "place": [(written(lambda a, b: np.place(a, a > 0, b)), m, w)],
    "copyto": [
        (written(lambda a: np.copyto(a, a[0] * 2, where=a > 0)), m),
        (written(lambda a, b: np.copyto(a[1:], b, "unsafe")), counts, s * 9),
    ],
    "fill_diagonal": [
        (written(np.fill_diagonal), q, w),
        (written(lambda a, b: np.fill_diagonal(a.T, b)), m, s),
        (written(lambda a: np.fill_diagonal(a.reshape(8, 3), 1, wrap=True)), t),
        (written(lambda a: np.fill_diagonal(a[:, :2, :2], 1)), t),
    ],
    "methods": [
        (written(lambda a, b: a[1].fill(b)), m, s),
        (written(lambda a: (a.sort(), a[::2].sort(axis=0))), m),
        (written(lambda a: setattr(a.T, "flat", a[0, :3] * 2)), m),
        (written(lambda a, b: a.flat.__setitem__(slice(None, None, 5), b)), m, w),
        (written(lambda a: setattr(a, "shape", (2, -1))), m),
        (written(lambda a: a.resize((4, 5), refcheck=False)), m),
        (written(lambda a: (setattr(a, "imag", a.real**2), a.view(float)[2:4].fill(1))), z),
    ],
    "out": [
        (written(lambda a: np.sin(a[0], out=a[1], where=a[2] > 0)), m),
        (written(lambda a: np.add(a, a.T, a)), q),
        (written(lambda a: np.concatenate([a[0, :1], a[1, 1:]], out=a[2])), m),
        (written(lambda a: np.take(a[0], [3, 2, 1, 0], out=a[0])), m),
    ],
}

UFUNC_METHODS = {
    "reduce": [
        (lambda a: (np.add.reduce(a), np.multiply.reduce(a, (0, 2), keepdims=True)), t),
        (
            lambda a: (
                np.maximum.reduce(a, None),
                np.minimum.reduce(a, 1, initial=0, where=a > -1),
            ),
            t,
        ),
        (lambda a: (np.logaddexp.reduce(a, (0, 1)), np.hypot.reduce(a, -1, keepdims=True)), t),
        (lambda a: (np.subtract.reduce(a, 1, initial=2), np.divide.reduce(a)), m),
        (lambda a: np.logaddexp.reduce(a, 1, initial=0.5, where=a > 0), m),
        (
            lambda a: (np.add.reduce(a > 3), np.bitwise_xor.reduce(a), np.logical_and.reduce(a)),
            counts,
        ),
        (lambda a: (np.hypot.reduce(a), np.logical_or.reduce(a), np.add.reduce(a)), empty),
        (written(lambda a: np.add.reduce(a[1:], out=a[0])), m),
    ],
    "accumulate": [
        (lambda a: (np.add.accumulate(a), np.multiply.accumulate(a, 1)), m),
        (lambda a: (np.maximum.accumulate(a), np.logaddexp.accumulate(a)), v),
        (lambda a: (np.subtract.accumulate(a, -1), np.logical_xor.accumulate(a > 0)), m),
    ],
    "reduceat": [
        (lambda a: (np.add.reduceat(a, [0, 3, 1, 1], 1), np.maximum.reduceat(a, [0, 2])), m),
        (lambda a: np.subtract.reduceat(a, [0, 3]), v),
    ],
    "outer": [(lambda a, b: (np.subtract.outer(a, b), np.multiply.outer([1, 2], a)), m, w)],
    "at": [
        (written(lambda a, i, b: np.add.at(a, i, b[0])), v, picks, m),
        (written(lambda a, i, b: np.subtract.at(a, (slice(None), i), b)), m, picks, s),
        (written(lambda a, i, b: np.multiply.at(a, i, b[0])), v, picks, m),
        (written(lambda a, i, b: np.maximum.at(a, i, b[0])), v, picks, m),
        (written(lambda a, b: np.divide.at(a, [0, 2, 0], b)), m, q[0]),
        (written(lambda a: np.sin.at(a.T, ([0, 0, 1], [2, 2, 1]))), m),
        (written(lambda a: np.add.at(a, [0, 0], 1.5)), picks),
    ],
}

VALUE_DEPENDENT = {
    "arange": [(lambda a: fnp.arange(a, 3.0, a * a + 0.3), s), (lambda a: fnp.arange(a + 4.5), s)],
    "nonzero": [
        (lambda a: (np.nonzero(a > 0), np.argwhere(a > 0), a[0] * np.flatnonzero(a)[:4]), m)
    ],
    "extract": [(lambda a: (np.extract(a > 0, a), np.compress(a[0] > 0, a, axis=1)), m)],
    "repeat": [(lambda a: np.repeat(a, (a > 0) + 1), v)],
    "trim_zeros": [
        (lambda a: [np.trim_zeros(a * [0, 1, 0, 1, 0], e) for e in ("f", "b", "fb")], v)
    ],
    "vectorize": [(lambda a: fnp.vectorize(lambda x: x * x if x > 0 else -x)(a), m)],
    "partition": [(written(lambda a: a.partition(1)), w)],
}


@cases(CREATION | VIEWS | JOINING | SELECTING | WRITING | UFUNC_METHODS)
def test_function_is_numpys_under_every_transform(case):
    check_function(*case)


@cases(VALUE_DEPENDENT)
def test_function_that_looks_at_values_is_differentiable(case):
    check_function(*case, static_shape=False)


def test_piecewise_keeps_nan_out_of_the_gradient_under_jit():
    def f(x):
        return np.piecewise(x, [x > 0], [np.sqrt, 0]).sum()

    with np.errstate(invalid="ignore"):
        assert_same(fnad.jit(fnad.grad(f))(np.array([-1.0, 4.0])), np.array([0, 0.25]))
