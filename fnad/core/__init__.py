"""Types, primitives, traces and the IR: all that the other layers share."""
