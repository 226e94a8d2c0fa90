"""Tools for finding faults: in derivatives, in values, and in compiled code."""
