"""The traced array that users hold, and the way from NumPy's calls on it to primitives."""
