"""Composable function transforms over NumPy."""
