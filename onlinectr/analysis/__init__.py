"""How good a model is: metrics, hold-outs, comparisons, slices, the report and inspection."""
