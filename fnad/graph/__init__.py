"""Traced computations as objects: to inspect, to run again in part, to save and to load."""
