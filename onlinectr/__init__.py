"""A streaming learner for ad click logs."""
