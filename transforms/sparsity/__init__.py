"""Sparse Jacobians: which entries can be nonzero, and how to get them all from a few derivatives.

`dependence` finds the pattern from a program, `colouring` groups the columns and rows that can
share a derivative, `compression` computes the entries, and `jacobians` has the public transforms.
"""
