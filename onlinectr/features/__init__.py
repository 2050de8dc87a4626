"""From a batch to examples: crosses, counts, lists and scaled numbers, laid out for the learners."""
