"""From a log's bytes to batches: each format locates cells, and one encoder hashes them."""
