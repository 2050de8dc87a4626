"""Readers, which turn logs into batches."""
