"""`fit --follow`: reads a growing, rotating log, with checkpoints and rolling metrics."""
