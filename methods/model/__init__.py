"""The adapter's private copy of the model: cloning, inspecting, running and exporting it."""
