"""Fourier transforms."""

import scipy.fft as _scipy

import fnad.scipy._counterparts.fourier  # noqa: F401  (These register their counterparts.)
from fnad.scipy._counterparts.registry import mirror as _mirror

# fmt: off
__all__ = [  # noqa: F822
    "fft", "fft2", "fftn", "fftshift", "ifft", "ifft2", "ifftn", "ifftshift", "irfft", "irfft2",
    "irfftn", "rfft", "rfft2", "rfftn",
]
# fmt: on
__getattr__ = _mirror(_scipy, __all__)
