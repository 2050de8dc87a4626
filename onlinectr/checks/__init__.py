"""Checks on the data: bad rows, order, leaks, changed columns, changes in the click rate, and bots."""
