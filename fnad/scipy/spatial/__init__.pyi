"""Distances, neighbours and rotations."""

# Written by tools/stubs.py.
# mypy: ignore-errors
from scipy.spatial import *
from scipy.spatial import KDTree as KDTree
from scipy.spatial import cKDTree as cKDTree
from fnad.scipy.spatial import distance as distance
from scipy.spatial import distance_matrix as distance_matrix
from fnad.scipy.spatial import transform as transform
