"""The front end: runs a user's unmodified Python on traced values.

`rewriting/` turns a function's source into code that calls `runtime/` for each operation, and
`flow/` for each branch and loop. `state/` is what those share. A transform enters by `crossing.py`.
docs/architecture.md explains how they fit together.
"""
