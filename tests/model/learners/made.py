"""Small simulated batches, and models to give them to."""

from dataclasses import replace

import numpy as np

from onlinectr.batch import Batch, Lists
from onlinectr.model import model
from onlinectr.options.learning import Learning
from onlinectr.options.reading import Layout
from onlinectr.schema import Schema

SIZES = (3, 12, 40, 400)
PLAIN = Schema("click", categorical=("a", "b", "c", "d"))
RICH = Schema("click", time="t", categorical=("a", "b"), numeric=("n",), multi=("tags",))


def plain(rows, seed=0, bias=-1.5, effects=(0.6, 0.6, 0.4, 0), sizes=SIZES):
    """Four columns with a weight for each value. The truth is the same for every seed."""
    world, random = np.random.default_rng(1234), np.random.default_rng(seed)
    cells = [random.integers(size, size=rows) for size in sizes]
    logits = sum(e * world.normal(size=size)[own] for e, size, own in zip(effects, sizes, cells, strict=True))
    hashes = [world.integers(2**32, size=size, dtype=np.uint32)[own] for size, own in zip(sizes, cells, strict=True)]
    truth = 1 / (1 + np.exp(-bias - logits))
    labels, ones = (random.random(rows) < truth).astype(np.float32), np.ones(rows, np.float32)
    return Batch("", np.arange(rows), np.stack(hashes, 1), np.zeros((rows, 0)), labels, ones, np.arange(rows) * 60.0)


def rich(rows, seed=0):
    """The same, with a number that is sometimes missing or wild, and lists of up to 11 tags."""
    random = np.random.default_rng(seed + 1)
    numbers = random.choice([np.nan, -3, 0, 1e-30, 2, 50, 1e308], (rows, 1), p=[0.1, 0.2, 0.2, 0.1, 0.2, 0.19, 0.01])
    starts = np.cumsum([0, *random.integers(12, size=rows)])
    tags = (random.integers(30, size=starts[-1]) * 104729).astype(np.uint32)
    lists = Lists(starts, tags, np.zeros(len(tags), np.uint16), np.ones(len(tags), np.float32))
    return replace(plain(rows, seed), numbers=numbers, lists=lists)


class Model(model.Model):
    def __init__(self, schema=PLAIN, **options):
        super().__init__(Layout(), schema, Learning.pick({"bits": 14} | options))

    def state(self):
        return {name: array.tobytes() for name, array in self.arrays().items() if "progressive" not in name}

    def loss(self, batch):
        return log_loss(self.predict(batch).probabilities, batch.labels)


def log_loss(probabilities, labels):
    p = np.asarray(probabilities, float)
    return -np.mean(labels * np.log(p) + (1 - labels) * np.log1p(-p))
