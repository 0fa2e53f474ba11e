"""The worker's side of a trial: run a prepared trial along its stream, without Ray, and create its record."""
