"""Tables, statistics and figures, computed from the store alone."""
