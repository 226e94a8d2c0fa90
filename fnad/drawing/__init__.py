"""Pictures of computations, for graphs and tapes alike: SVG for notebooks, and DOT for Graphviz."""
