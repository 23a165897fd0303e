"""Writes the Python functions and the API reference from the core's specs."""
