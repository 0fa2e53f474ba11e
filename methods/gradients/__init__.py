"""Exact gradients of a batch's losses: the mean gradient, the group gradients and the per-sample Jacobian."""
