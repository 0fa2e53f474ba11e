"""The tensor operations of an update step. Nothing in this package runs or inspects a model."""
