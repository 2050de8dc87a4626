"""Finds three kinds of noise in a log's labels, and pauses learning while the click feed is dead.

    unlikely rows   a label that a confident model gave almost no chance          unlikely_rows.py
    stretches       a run of rows with far more or fewer clicks than expected     changes.py, cusum.py, causes.py
    sources         a value, such as a bot's address, that clicks far too often   sources.py, reference.py

`flags.py` runs all three during `fit`, and `findings.py` marks their rows in a second pass. A live run has
`live_flags.py` instead. `guard.py` skips the stretches that have no clicks.
"""
