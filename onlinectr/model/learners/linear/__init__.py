"""Learners whose logit is a sum of weights, which can be inspected and exported."""
