"""The click join: labels impressions from a separate log of clicks."""
