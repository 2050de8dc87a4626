"""The learning loop, and the runs that feed it: `fit`, `--follow`, joins, tuning and the cluster."""
