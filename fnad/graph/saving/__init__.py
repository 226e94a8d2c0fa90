"""Graphs as files. docs/saving.md gives the format.

`document` turns a graph into JSON and tensors and back, with `programs` for its operations.
`version1` reads what the first version of the format had and this one lacks.
"""

from fnad.storage.container import Container

container = Container(format="fnad", version=2, holds="graph")
