"""What runs primitives: array libraries, and the compiler with its code generators."""
