"""`fit`, `predict` and `eval`. Each returns a summary and prints nothing."""
