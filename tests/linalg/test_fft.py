"""`numpy.fft` against NumPy's values, and finite differences of them."""

import numpy as np
import pytest
from numpy import fft

import fnad
from tests.oracles import assert_same, check_function, normal

NORMS = [None, "ortho", "forward"]


def operand(name, *shape):
    return normal(*shape, dtype=float if name.startswith(("rfft", "ihfft")) else complex)


@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"])
def test_along_one_axis(name):
    options = zip([None, 1, 3, 4, 8, 11], [-1, 0, 0, 1, 1, 0], NORMS * 2)
    calls = [lambda x, given=given: getattr(fft, name)(x, *given) for given in options]
    check_function(lambda x: [call(x) for call in calls], operand(name, 4, 5), order=2)


@pytest.mark.parametrize("suffix", ["2", "n"])
@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft"])
def test_along_many_axes(name, suffix):
    function = getattr(fft, name + suffix)

    def results(x):
        return function(x), function(x, (5, -1), (2, 0), "ortho"), function(x, axes=(1, 0))

    check_function(results, operand(name, 3, 4, 3))


def test_real_input_to_complex_transforms_and_shifts():
    def results(x):
        shifts = fft.fftshift(x), fft.ifftshift(x, 1), fft.fftshift(x, (-1,))
        return fft.fft(x), fft.irfft(x), shifts, fft.fftfreq(4, x[0, 0]), fft.rfftfreq(5, x[0, 0])

    check_function(results, normal(4, 5))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.int8, bool])
def test_results_have_numpys_dtypes(dtype):
    results = lambda x: (fft.fft(x), fft.rfft(x), fft.irfft(x), fft.irfft2(x), fft.fft(x[:0]))
    x = (3 * normal(2, 4)).astype(dtype)
    assert_same(fnad.jit(results)(x), results(x))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: fft.fft(x, 0),
        lambda x: fft.fft(x, axis=3),
        lambda x: fft.fft(x, norm="X"),
        lambda x: fft.rfft(1j * x),
        lambda x: fft.fftn(x, (2, 2), (0,)),
    ],
)
def test_what_numpy_refuses_is_refused_alike(function):
    with pytest.raises((ValueError, TypeError, IndexError)) as refusal:
        function(np.ones(4))
    with pytest.raises(refusal.type):
        fnad.jit(function)(np.ones(4))


@pytest.mark.parametrize("single", [False, True])
@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft"])
@pytest.mark.parametrize(
    ("shape", "axis"), [((70, 501), 1), ((3, 600, 37), 1), ((2, 40_000), 1), ((9, 0), 0)]
)
def test_compiled_transforms_of_many_lines(shape, axis, name, single):
    x = operand(name, *shape)
    x = x.astype(x.dtype.char.replace("d", "f").replace("D", "F")) if single else x
    transform = lambda x: getattr(fft, name)(x, axis=axis, norm="ortho")
    assert_same(fnad.jit(transform)(x), transform(x))


def test_compiled_transforms_do_not_call_back_into_python():
    smoothed = lambda x: fft.irfft(fft.rfft(x) / 2) + fft.ifft(fft.fft(x) ** 2).real
    assert not fnad.trace(smoothed, normal(64)).plan().fallbacks
