"""Functions whose derivative the user writes.

Every call of one becomes the primitive `custom_call`, which holds the function and a `Rule`.
Read `primitive` and `rules` first. They work on flat lists of values, and say how such a call is
differentiated and batched. The rest gets from the user's code to there:

- `decorators` makes a `Definition`, and `calls` converts between its pytrees and values.
- `dispatch` chooses what the function and the rule are made of: Python that runs on known values
  (`eager`), programs (`staged`), or a `callback` into code that cannot be traced (`opaque`).
- `opaque_call` is the form that such a callback has in a graph file.

Solvers have rules that fnad derives. `implicit` attaches them, to an answer that a user's solver
gave (`solvers`) or that SciPy did (`host`), from the equation as a `traced_function`.
"""
