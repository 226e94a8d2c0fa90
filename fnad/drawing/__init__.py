"""Pictures of computations, for graphs and tapes: HTML for notebooks, and DOT for Graphviz."""
