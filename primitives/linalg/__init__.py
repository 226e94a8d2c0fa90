"""Factorisations and solves, on stacks of matrices: the last two axes are a matrix."""

from fnad.primitives.linalg import determinants, factorisations, functions, solves, spectra

__all__ = ["determinants", "factorisations", "functions", "solves", "spectra"]
