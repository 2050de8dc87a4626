"""The files that a run writes row by row."""
