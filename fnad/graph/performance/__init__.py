"""What jit makes of a graph: its plan, what that should cost, and what it does cost."""
