"""Execution of a method's passes. This is the only package that repeats work after a fast path has failed."""
