"""`jit`: traces a function to a program, caches it, and notices when it has gone stale."""
