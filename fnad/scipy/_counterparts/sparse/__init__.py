"""Sparse matrices with traced entries on a known pattern.

Such a matrix is SciPy's own object, with a handle for its `data`. SciPy works out every pattern: an
operation is run on matrices whose entries are their own numbers, and the result shows where each
entry went (`entries.py`).
"""
