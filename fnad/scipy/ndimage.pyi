"""Linear filters and spline interpolation of images."""

# Written by tools/stubs.py.
# mypy: ignore-errors
from scipy.ndimage import *
from scipy.ndimage import affine_transform as affine_transform
from scipy.ndimage import convolve as convolve
from scipy.ndimage import convolve1d as convolve1d
from scipy.ndimage import correlate as correlate
from scipy.ndimage import correlate1d as correlate1d
from scipy.ndimage import gaussian_filter as gaussian_filter
from scipy.ndimage import gaussian_filter1d as gaussian_filter1d
from scipy.ndimage import gaussian_gradient_magnitude as gaussian_gradient_magnitude
from scipy.ndimage import gaussian_laplace as gaussian_laplace
from scipy.ndimage import laplace as laplace
from scipy.ndimage import map_coordinates as map_coordinates
from scipy.ndimage import prewitt as prewitt
from scipy.ndimage import shift as shift
from scipy.ndimage import sobel as sobel
from scipy.ndimage import spline_filter as spline_filter
from scipy.ndimage import spline_filter1d as spline_filter1d
from scipy.ndimage import uniform_filter as uniform_filter
from scipy.ndimage import uniform_filter1d as uniform_filter1d
from scipy.ndimage import zoom as zoom
