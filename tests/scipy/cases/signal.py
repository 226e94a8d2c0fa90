import numpy as np
from scipy import fft, signal

SERIES = np.sin(np.arange(30.0) ** 1.5)
SECTIONS = signal.butter(4, 0.3, output="sos")
MODES = "full", "same", "valid"


def image(x):
    return np.sin(np.outer(x, np.arange(5.0)))


def sections(x):
    return SECTIONS + 0.05 * x * [1, 1, 1, 0, 1, 1]


CASES = [
    lambda x: signal.lfilter(x[:3], [x[4], -x[5], 0.1], SERIES * x[3]),
    lambda x: [
        signal.lfilter(x[:4], 2, image(x), axis=0),
        signal.lfilter([1j], [1, -x[0]], SERIES),
    ],
    lambda x: signal.lfilter(x[:2], [1, -x[5], 0.1], image(x), zi=np.outer(x, x[:2])),
    lambda x: [signal.lfilter_zi(x[:3], [2, x[5]]), signal.sosfilt_zi(sections(x))],
    lambda x: [
        signal.sosfilt(sections(x), SERIES),
        signal.sosfilt(SECTIONS, image(x), 0, np.ones((2, 2, 5))),
    ],
    lambda x: signal.filtfilt(x[:2], [1, -x[5]], SERIES + x[2]),
    lambda x: signal.sosfiltfilt(sections(x), SERIES * x[0], padtype="even"),
    lambda x: [
        f(a, b, mode)
        for f in (signal.convolve, signal.correlate)
        for mode in MODES
        for a, b in [(SERIES, x * 1j), (x[:3], x)]
    ],
    lambda x: [
        f(image(x), np.outer(x[:2], x[:3]), mode)
        for f in (signal.fftconvolve, signal.oaconvolve, signal.correlate)
        for mode in MODES
    ],
    lambda x: [signal.fftconvolve(image(x), x[None, :2], mode, axes=1) for mode in MODES],
    lambda x: [
        f(image(x), np.outer(x[:2], x[:3]), mode)
        for f in (signal.convolve2d, signal.correlate2d)
        for mode in MODES
    ],
    lambda x: [
        signal.convolve2d(image(x), np.outer(x, x), "same", boundary)
        for boundary in ("wrap", "symm")
    ],
    lambda x: [signal.savgol_filter(SERIES * x[0], 5, 2, mode="mirror"), signal.hilbert(x)],
    lambda x: [
        fft.fft(x, 8),
        fft.ifft(x),
        fft.irfft(fft.rfft(x, norm="ortho")),
        fft.fftshift(x),
        fft.ifftshift(x),
    ],
    lambda x: [
        f(image(x))
        for f in (
            fft.fft2,
            fft.ifft2,
            fft.rfft2,
            fft.irfft2,
            fft.fftn,
            fft.ifftn,
            fft.rfftn,
            fft.irfftn,
        )
    ],
]
