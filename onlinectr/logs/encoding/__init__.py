"""Turns located cells into hashes, numbers, labels and times, whatever format they came in."""
