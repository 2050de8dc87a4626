"""Scoring with little delay: one row or one request at a time, from a model that may be replaced."""
