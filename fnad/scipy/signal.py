"""Recursive filters and convolutions, in the signal and in the coefficients."""

import scipy.signal as _scipy

import fnad.scipy._counterparts.signals  # noqa: F401  (These register their counterparts.)
from fnad.scipy._counterparts.registry import mirror as _mirror

# fmt: off
__all__ = [  # noqa: F822
    "convolve", "convolve2d", "correlate", "correlate2d", "fftconvolve", "filtfilt", "hilbert",
    "lfilter", "lfilter_zi", "oaconvolve", "savgol_filter", "sosfilt", "sosfilt_zi", "sosfiltfilt",
]
# fmt: on
__getattr__ = _mirror(_scipy, __all__)
