"""`vmap`, and the trace that gives values a hidden batch axis."""
