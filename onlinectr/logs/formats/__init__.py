"""The input formats. Each locates the cells in a block of a log."""
