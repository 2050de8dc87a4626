"""Learners that model interactions between fields as products of learned vectors."""
