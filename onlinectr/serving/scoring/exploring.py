"""Thompson sampling: a draw of each row's probability from the model's posterior, which is normal in the logit.

A request's candidates have the same weights for the context's features, so one draw of those serves them all. With a
draw for each, a new user would reorder well-known ads at random.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from onlinectr.batch import Array, Batch
from onlinectr.logs.columns.masking import masked
from onlinectr.model.features.crosses import MAX_PARTS
from onlinectr.model.features.examples import Examples, row
from onlinectr.model.model import Model
from onlinectr.native.jit import kernel
from onlinectr.native.replay import Run
from onlinectr.native.vectors import LANES

LEAST = 1e-7  # a sample stays this far from 0 and 1


class Exploration(NamedTuple):
    probabilities: Array
    variances: Array  # of the logits
    samples: Array


def explored(probabilities: Array, variances: Array, own: Array | None, seed: int | None) -> Exploration:
    samples = sample(probabilities, variances, np.random.default_rng(seed), own)
    return Exploration(*(array.astype(np.float64) for array in (probabilities, variances, samples)))


def sample(probabilities: Array, variances: Array, random: np.random.Generator, own: Array | None = None) -> Array:
    """`own` is the part of each variance that its row doesn't share with the others: by default, all of it."""
    shared: Array | float = 0.0
    if own is not None:
        own = np.minimum(own, variances)
        shared, variances = np.sqrt(variances - own) * random.standard_normal(), own
    noise = np.sqrt(variances) * random.standard_normal(len(variances)) + shared
    odds = probabilities * np.exp(noise.clip(-50, 50))
    return (odds / (odds + (1 - probabilities))).clip(LEAST, 1 - LEAST).astype(np.float32)


def own_variance(model: Model, batch: Batch, columns: Sequence[str], present: Array, run: Run, room: int) -> Array:
    """Each row's variance from the features that depend on a column that is `present`."""
    with model.changing:
        features = model.features
        members = model.ensemble.members
        place = {name: at for at, name in enumerate(columns)}
        parts = [[features.fields[at] for at in field.parts] or [field] for field in features.fields]
        sources = np.array([([place[part.column] for part in own] * MAX_PARTS)[:MAX_PARTS] for own in parts])
        examples = features.apply(masked(batch, model.schema, run), run, room)
        own = examples._replace(values=np.zeros(len(examples.values), np.float32))
        run(keep_present, examples, sources, present, own.values)
        return members.learners[members.variance_source].predict(own, run).variance


@kernel
def keep_present(examples: Examples, sources: Array, present: Array, out: Array) -> None:
    """Copy the values, with 0 for a field that has no column present among its `sources`. The bias stays."""
    for r in range(len(examples.sizes) if examples.step else 1):
        (_, values, fields), start = row(examples, r), examples.starts[r]
        for j in range(len(values)):
            kept = fields[j] == 0
            for column in sources[max(fields[j] - 1, 0)]:
                kept |= present[column]
            out[start + j] = values[j] * kept
        for j in range(len(values), -(-len(values) // LANES) * LANES):
            out[start + j] = 0
