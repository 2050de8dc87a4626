"""A model in formats that other programs can score."""
