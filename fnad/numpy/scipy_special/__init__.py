"""`scipy.special` on traced arrays, with `fnad.scipy.special` as its public face.

It is in this layer because handles lead to it with no import by the user: through SciPy's ufuncs,
and as `special` in the Array API namespace.
"""
