"""From examples to probabilities: the learners, and the head above them."""
