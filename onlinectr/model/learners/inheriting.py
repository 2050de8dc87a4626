"""Handing what was learned to a model with other fields.

Tables are indexed by hash, and so are simply copied. What a learner keeps for each field follows the field's name. A
dropped field's weights were part of the overall level, so each bias is moved to make up for them. The head keeps its
coefficients, and starts a new sample.
"""

import numpy as np

from onlinectr.batch import Array, Batch, Lists
from onlinectr.logs.hashing import hash_of
from onlinectr.model.features.pipeline import Features
from onlinectr.model.learners.contract import copy_arrays
from onlinectr.model.learners.ensemble import Ensemble
from onlinectr.model.learners.head.trainer import Trainer
from onlinectr.model.learners.linear.table_learner import TableLearner
from onlinectr.native.replay import call

PROBE_ROWS = 1024
SHIFTS = 8  # AdPredictor's logit is not linear in its bias, so it takes a few


def inherit(new: Ensemble, old: Ensemble) -> None:
    """`new.members.features` must have inherited already."""
    features, before = new.members.features, old.members.features
    for name, learner in new.members.learners.items():
        getattr(type(learner), "inherit", copy_arrays)(learner, old.members.learners[name])
    if new.head and old.head:
        new.head.weights[:] = old.head.weights
        new.head.passing.inherit(old.head.passing, before.sources(features))

    rows = old.trainer.sample.batch(slice(-PROBE_ROWS, None)) if old.trainer else None
    examples = [own.apply(probe(own, features, before, rows)) for own in (before, features)]
    wanted = old.members.score(examples[0], call, call, learn=False).logits
    for _ in range(SHIFTS):
        changes = (wanted - new.members.score(examples[1], call, call, learn=False).logits).mean(0)
        for name, learner in new.members.learners.items():
            if isinstance(linear := getattr(learner, "linear", learner), TableLearner):
                linear.shift(changes[new.members.columns[name]])
    if new.head:
        p, q = old.predict(examples[0]).probabilities, new.predict(examples[1]).probabilities
        new.head.weights[0] += np.mean(np.log(p / (1 - p)) - np.log(q / (1 - q)))
        new.trainer = Trainer(new.head)
        new.trainer.restore({})


def probe(features: Features, after: Features, before: Features, rows: Batch | None) -> Batch:
    """Some rows of the old model's as `features` reads them, with every column missing that either model lacks."""
    count, schema = len(rows) if rows else 1, features.schema
    hashes = np.tile(np.array([hash_of(field.name, b"") for field in schema.fields], np.uint32), (count, 1))
    for at, field in enumerate(schema.fields):
        if rows and field in before.schema.fields and field in after.schema.fields:
            hashes[:, at] = rows.hashes[:, before.schema.fields.index(field)]
    numbers: Array = np.full((count, len(schema.numeric)), np.nan)
    labels, times = np.zeros(count, np.float32), rows.times if rows else np.full(1, np.nan)
    return Batch("", np.arange(count), hashes, numbers, labels, labels, times, Lists.empty(count))
