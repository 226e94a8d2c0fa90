"""What generated code runs on: its launcher, the thread pool, BLAS and the interpreter."""
