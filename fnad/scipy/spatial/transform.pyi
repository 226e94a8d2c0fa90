"""Rotations. Traced ones need SciPy 1.17 or later."""

# Written by tools/stubs.py.
# mypy: ignore-errors
from scipy.spatial.transform import *
from scipy.spatial.transform import Rotation as Rotation
