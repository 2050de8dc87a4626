"""Scoring with little delay: single rows, requests, reloading and HTTP."""
