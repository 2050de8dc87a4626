"""Rows that arrive twice, as when a shipper resends, a job is retried or a lake merges its files."""
