"""From bytes to batches: sources, formats, encoding, column roles and readers; and the files that a run writes."""
