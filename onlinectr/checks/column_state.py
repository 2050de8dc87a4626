"""State that a check saves for each of the model's columns, which may have changed by the time it is loaded."""

from collections.abc import Mapping, Sequence

import numpy as np

from onlinectr.batch import Array
from onlinectr.support.saved import Saved


def by_column(names: Sequence[int], arrays: Mapping[str, Array]) -> dict[str, Array]:
    """The arrays to save. Each has an entry for each of `names`, which are the hashes of the columns' names."""
    tables = {name: array.reshape(-1, array.shape[-1]) for name, array in arrays.items()}  # whose empty rows are free
    return tables | {"names": np.array(names, np.uint32)}


def fill_by_column(saved: Saved, names: Sequence[int], arrays: Mapping[str, Array]) -> None:
    """Fill new arrays with what `by_column` saved for the same columns."""
    saved_names = saved.get("names")
    if saved_names is None:
        return
    places = {name: at for at, name in enumerate(saved_names.tolist())}
    targets = [at for at, name in enumerate(names) if name in places]
    sources = [places[names[at]] for at in targets]
    for name, array in arrays.items():
        table = saved.get(name)
        if targets and table is not None:
            array[targets] = table.reshape(-1, *array.shape[1:])[sources]
