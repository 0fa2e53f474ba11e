"""The driver's side of a trial: load and validate its inputs, and compute its id."""
