"""Linear filters and spline interpolation of images."""

import scipy.ndimage as _scipy

import fnad.scipy._counterparts.images  # noqa: F401  (These register their counterparts.)
from fnad.scipy._counterparts.registry import mirror as _mirror

# fmt: off
__all__ = [  # noqa: F822
    "affine_transform", "convolve", "convolve1d", "correlate", "correlate1d", "gaussian_filter",
    "gaussian_filter1d", "gaussian_gradient_magnitude", "gaussian_laplace", "laplace",
    "map_coordinates", "prewitt", "shift", "sobel", "spline_filter", "spline_filter1d",
    "uniform_filter", "uniform_filter1d", "zoom",
]
# fmt: on
__getattr__ = _mirror(_scipy, __all__)
