"""The model: its features, learners, file, migrations and exports."""
