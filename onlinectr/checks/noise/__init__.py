"""Rows that are better not learned: single unlikely ones, sources such as bots, and stretches such as outages."""
