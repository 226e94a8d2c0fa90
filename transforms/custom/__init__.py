"""Functions whose derivative the user writes.

`decorators` makes a `Definition`, and `dispatch` sends each call of it one of three ways: `eager`
while its arguments have values, else `staged` as programs, or `opaque` as a callback.
"""
