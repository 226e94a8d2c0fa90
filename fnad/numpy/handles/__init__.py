"""The traced array that users hold, and the way from NumPy's calls on it to primitives.

From the bottom up:

- `handle.py` has an array's state, and how it is read and written.
- `array.py` has its interface, that of `ndarray`. `view.py` and `selected.py` are subclasses.
- `convert.py` goes between handles and the values of primitives.
- `indexing.py`, `dispatch.py`, `ufuncs.py` and `operators.py` do what the interface offers.
"""
