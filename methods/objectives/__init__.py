"""The built-in objectives, one in each module. Each computes per-sample losses, and so supports every update."""
