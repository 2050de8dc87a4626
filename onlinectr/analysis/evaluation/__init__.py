"""How good the predictions are, and which rows are kept back to find out."""
