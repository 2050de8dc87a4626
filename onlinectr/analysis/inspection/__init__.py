"""What a model has learned: its strongest features, what each column is worth, and the parts of a prediction."""
