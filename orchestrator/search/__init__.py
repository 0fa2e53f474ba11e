"""Hyperparameter search, which gives every method the same budget and scores candidates with ordinary trials."""
