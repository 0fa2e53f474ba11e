"""Optional replacements for torch's kernels. They change only the rounding, and are checked against torch."""
