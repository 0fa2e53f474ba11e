"""The tables of a report, and their output formats."""
