"""Finds the source of a function, and compiles a version of it that calls the front end."""
