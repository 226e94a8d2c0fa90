"""Traced data inside the objects of pandas and xarray. Each module is loaded when first met.

`frames` and `datasets` are what `handles/foreign.py` calls a `Labelling`. The libraries' own code
aligns, indexes and groups, on a kind of array that they accept and that holds a handle.
"""
