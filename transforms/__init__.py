"""The transforms, and the operations that hold programs of their own."""
