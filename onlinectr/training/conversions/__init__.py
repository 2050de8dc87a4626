"""Conversions that arrive days late: all of `--conversions` and `--converted-at`. `loop.py` has the method."""
