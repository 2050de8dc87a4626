"""Finds each column's role from a log's first rows, and checks the later rows against it."""
