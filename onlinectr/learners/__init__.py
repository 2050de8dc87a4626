"""From examples to probabilities: the learners, and the online mix of them."""
