"""From a program to a plan of loop nests and buffers, for any code generator.

`simplify` rewrites the program, and `planning.make_plan` runs the other passes:

    pruning     removes dead code, also inside loops and branches
    lowering    turns each operation into a `lazy` array; a `block` decides which ones to store,
                and each stored one becomes a loop nest of its own (`stages`)
    fusion      merges stages into kernels, in an order that `scheduling` finds, and
                `chunking` cuts those for threads
    rollback    saves what writes to arguments replace, if the call may yet fail
    memory      gives each buffer a place, reusing those that are dead

The result is written in three levels of IR: `plan_ir` for steps, `loop_ir` and `indices` for the
loops within a kernel, and `scalar_ir` for what their bodies compute.
"""
