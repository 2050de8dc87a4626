"""Arrays with named fields, for state that kernels change in place and that the model file stores as plain numbers."""

import numpy as np

from onlinectr.batch import Array


def record_type(number: type, *names: str) -> np.dtype:
    """A structured type whose fields are all of one kind of number."""
    return np.dtype([(name, number) for name in names], align=True)


def as_numbers(records: Array) -> Array:
    """A view of records whose numbers all have one type, with an axis for those numbers. It is how they are saved."""
    number = records.dtype
    if not number.names:
        return records
    while number.names:
        number = number[0].base
    return records.view((number, records.itemsize // number.itemsize))
