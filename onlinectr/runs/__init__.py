"""Whole jobs, put together from the loop and its parts. They return summaries and print nothing."""
