"""`numpy.fft`, also taking lists of traced values."""

import numpy as _numpy

from fnad.numpy.mirror import mirror as _mirror

__all__ = list(_numpy.fft.__all__)
__getattr__ = _mirror(_numpy.fft, globals())
