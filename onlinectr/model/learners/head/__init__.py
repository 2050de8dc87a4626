"""The head: a logistic regression above the learners, trained on what they said one horizon before each row."""
