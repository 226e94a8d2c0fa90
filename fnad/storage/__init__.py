"""What graph files and checkpoints share. docs/saving.md gives both formats.

A `container` is a safetensors file with a JSON document and a checksum, and `atomic` writes it all
or not at all. `pytrees`, `tensors` and `plain` encode the parts of a document. What is read is
never trusted.
"""
