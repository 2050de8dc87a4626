"""The stages that the commands share between a reader and the training loop."""
