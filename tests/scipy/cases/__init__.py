"""Functions of six numbers that call real SciPy. `checks.X` is a smooth point of each."""
