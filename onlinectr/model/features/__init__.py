"""From a batch to the learners' examples. A transform is a subclass of `Transform`, listed in `pipeline.py`."""
