"""Derivatives in both modes: `recording` and `backward` for reverse, `forward` for forward."""
