"""Recursive filters and convolutions, in the signal and in the coefficients."""

# Written by tools/stubs.py.
# mypy: ignore-errors
from scipy.signal import *
from scipy.signal import convolve as convolve
from scipy.signal import convolve2d as convolve2d
from scipy.signal import correlate as correlate
from scipy.signal import correlate2d as correlate2d
from scipy.signal import fftconvolve as fftconvolve
from scipy.signal import filtfilt as filtfilt
from scipy.signal import hilbert as hilbert
from scipy.signal import lfilter as lfilter
from scipy.signal import lfilter_zi as lfilter_zi
from scipy.signal import oaconvolve as oaconvolve
from scipy.signal import savgol_filter as savgol_filter
from scipy.signal import sosfilt as sosfilt
from scipy.signal import sosfilt_zi as sosfilt_zi
from scipy.signal import sosfiltfilt as sosfiltfilt
