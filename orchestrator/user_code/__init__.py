"""Loading the user's Python files, and serializing their objects by value for the workers."""
