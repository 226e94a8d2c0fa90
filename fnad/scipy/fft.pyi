"""Fourier transforms."""

# Written by tools/stubs.py.
# mypy: ignore-errors
from scipy.fft import *
from scipy.fft import fft as fft
from scipy.fft import fft2 as fft2
from scipy.fft import fftn as fftn
from scipy.fft import fftshift as fftshift
from scipy.fft import ifft as ifft
from scipy.fft import ifft2 as ifft2
from scipy.fft import ifftn as ifftn
from scipy.fft import ifftshift as ifftshift
from scipy.fft import irfft as irfft
from scipy.fft import irfft2 as irfft2
from scipy.fft import irfftn as irfftn
from scipy.fft import rfft as rfft
from scipy.fft import rfft2 as rfft2
from scipy.fft import rfftn as rfftn
