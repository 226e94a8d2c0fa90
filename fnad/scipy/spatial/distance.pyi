"""Distances between points."""

# Written by tools/stubs.py.
# mypy: ignore-errors
from scipy.spatial.distance import *
from scipy.spatial.distance import cdist as cdist
from scipy.spatial.distance import cityblock as cityblock
from scipy.spatial.distance import cosine as cosine
from scipy.spatial.distance import euclidean as euclidean
from scipy.spatial.distance import minkowski as minkowski
from scipy.spatial.distance import pdist as pdist
from scipy.spatial.distance import sqeuclidean as sqeuclidean
from scipy.spatial.distance import squareform as squareform
