"""All that ties generated code to this process.

`engine` compiles and loads it, `launcher` is how Python calls it, and `threads` shares its loops.
It calls out to the interpreter through `python_api` and `callbacks`, and to NumPy's and SciPy's
native code through `blas` and `ufuncs`. `system` has what differs between operating systems, and
`layouts` checks that objects are in memory as the code expects.
"""
