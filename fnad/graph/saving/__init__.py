"""Graphs as files. docs/saving.md gives the format.

`document` turns a graph into JSON and tensors and back, with `programs` for its operations.
"""

from fnad.storage.container import Container

container = Container(format="fnad", version=1, holds="graph")
