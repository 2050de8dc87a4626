"""Arrays with named fields, for state that kernels change in place and that the model file stores as plain numbers."""

import numpy as np

from onlinectr.batch import Array


def record_type(number: type, *names: str) -> np.dtype:
    """A structured type whose fields are all of one kind of number."""
    return np.dtype([(name, number) for name in names], align=True)


def as_numbers(records: Array) -> Array:
    """The same memory as a plain array, with a row for each record."""
    return records.view(records.dtype[0]).reshape(len(records), len(records.dtype.names or ()))
