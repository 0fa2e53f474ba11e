"""Hashes of the inputs that determine a trial's result. A trial id is computed from them.

The string literals that these modules write into a hash are part of stored trial ids, so they must not be reworded.
"""
