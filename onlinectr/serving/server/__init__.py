"""`serve`: the HTTP scorer."""
