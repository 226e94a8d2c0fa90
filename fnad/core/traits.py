"""The terms in which a primitive states its traits. `Primitive` says what each trait means."""

# The `cost` of one element, in additions: an instruction or two, a division, or a polynomial or
# library call.
CHEAP, SLOW, COSTLY = 1, 6, 20

# The operands whose elements a primitive `moves`.
FIRST_OPERAND, ALL_OPERANDS = slice(1), slice(None)
