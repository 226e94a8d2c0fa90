"""Integrals and differential equations.

The value is SciPy's. The derivative is that of a second integration, in primitives, whose steps are
chosen and then frozen. SciPy's own steps would not do: they are chosen for the value alone, and
from a state of rest they grow huge, however fast a disturbance would change. So here a *probe*, the
derivative along one fixed direction of all the parameters, has a say in each step (`probes.py`).
"""
