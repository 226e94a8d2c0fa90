"""Stages Python's branches and loops as `cond` and `loop`, when their conditions are traced."""
