"""Prints CUDA C from a plan's loops, and runs the plan through CuPy.

For each kernel, `scatters` frees writes through indices from their order, `levels` spreads the
loops over threads, and `kernels` prints them. `source` gathers a module, which `executable` runs.
"""
