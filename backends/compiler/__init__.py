"""From a program to a plan of loop nests and buffers, for any code generator.

After `simplify`, `planning.make_plan` runs the other passes: `pruning`,
`lowering`, `fusion`, `memory`.
"""
