"""Spreads reading, scoring and tuning over a Dask cluster, with the same results as one process."""
