"""What SciPy's functions do on traced values. The public modules of `fnad.scipy` import these.

A counterpart is found by the very function that it `replaces`, whoever calls that. Some compute in
primitives. Solvers instead run SciPy's own code for the value (`custom/host.py`), and attach a
derivative to that (`custom/implicit.py`).

In these modules `fnp` is `fnad.numpy`, and `np` is NumPy itself, for what is never traced.
"""
