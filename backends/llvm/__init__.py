"""Native code for the CPU, through LLVM.

`executable` turns a plan into a callable. `entry` emits the plan's steps, `kernels` and `vectors`
their loops, `expressions` the loads and stores, and `scalars` the arithmetic, all with `builder`.
Longer routines come from `elementary`, `matmul` and `library`. Of all these, `runtime` uses only
`builder`.
"""
