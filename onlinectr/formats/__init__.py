"""Each input format, which locates the cells in a block of a log."""
