"""Parts of SciPy for use inside transforms."""
