"""State that a model saves for each of its columns, which may have changed since."""

from collections.abc import Mapping

import numpy as np

from onlinectr.batch import Array


def take_over(arrays: dict[str, Array], prefix: str, names: list[int], parts: Mapping[str, Array]) -> None:
    """Fill new arrays with what was saved for the same names, and leave them among `arrays` in its place.

    Each of `parts` has an entry for each of `names`, which are hashes.
    """
    known = {name: at for at, name in enumerate(arrays.get(f"{prefix}names", np.empty(0)).tolist())}
    kept = [at for at, name in enumerate(names) if name in known]
    for part, array in parts.items():
        if kept:
            array[kept] = arrays[prefix + part].reshape(-1, *array.shape[1:])[[known[names[at]] for at in kept]]
        arrays[prefix + part] = array.reshape(-1, array.shape[-1])
    arrays[f"{prefix}names"] = np.array(names, np.uint32)
