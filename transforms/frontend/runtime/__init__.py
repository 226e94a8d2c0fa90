"""What rewritten code calls for each operator, attribute, subscript and call."""
