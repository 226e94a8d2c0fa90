"""Graphs as files. docs/saving.md gives the format.

`container` holds text and tensors in a safetensors file. `document` turns a graph into those and
back, from the parts that `programs`, `pytrees` and `plain` encode. What is read is never trusted.
"""
