"""Work on a Dask cluster: only what gives the same bytes as one process does."""
