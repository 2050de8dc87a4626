"""One dict scored by the default learners in one call of compiled code.

A batch of one row would spend nearly all its time making arrays and entering kernels. Here the arrays are made once for
each thread, and one kernel calls the others in the order in which `Plan.parse` and `Model.predict` do.
"""

import functools
import math
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from onlinectr.api.data import Row
from onlinectr.api.spelling import quick_json
from onlinectr.batch import Array, Batch
from onlinectr.features.base import follow
from onlinectr.features.examples import Examples
from onlinectr.features.pipeline import lay_out
from onlinectr.learners.adpredictor import EIGHT, to_logits
from onlinectr.learners.adpredictor import predict as predict_adpredictor
from onlinectr.learners.contract import blank
from onlinectr.learners.ensemble import to_probabilities
from onlinectr.learners.ftrl import predict as predict_ftrl
from onlinectr.learners.mix import place, stack
from onlinectr.model import Model
from onlinectr.native.bytes import PADDING
from onlinectr.native.jit import inline, kernel
from onlinectr.parsing.blocks import LF
from onlinectr.parsing.encoder import Encoded, Recipe, encode
from onlinectr.parsing.jsonlines import ROW, locate_objects
from onlinectr.parsing.jsonwalk import SOUND
from onlinectr.parsing.plan import Plan

U64 = np.uint64
LONGEST = 1 << 16  # bytes of JSON; a longer row goes the general way
MOST_SHAPES = 1000  # sets of keys that are checked for misspellings


def suits(model: Model, plan: Plan) -> bool:
    """Whether the model has the default learners, and no features but the encoder's own."""
    plain = len(model.features.names) == 1 + len(model.schema.fields)
    return plain and model.ensemble.names == ("ftrl", "adpredictor") and not plan.clock.format


class Single(threading.local):
    """`general` takes whatever is unusual, and so gives every error and warning. Each thread runs `__init__` anew."""

    def __init__(self, model: Model, plan: Plan, general: Callable[[Row], float], shapes: set[int]) -> None:
        self.general, self.shapes = general, shapes
        data, out = np.zeros(LONGEST + PADDING, np.uint8), plan.room(1)
        for array in out:
            array.fill(0)
        examples = model.features.apply(Batch("", np.ones(1, np.int64), *out[:5]))
        starts, ends = np.zeros((2, 1, len(plan.format.titles)), np.int32)
        keys = plan.format.keys  # type: ignore[attr-defined]
        reading = data, keys, starts, ends, np.zeros(1, ROW), plan.recipe, out
        features = examples, model.features.slots - 2, model.features.base.tally
        arguments = reading, features, *_scoring(model.ensemble, examples)
        # The compiled function itself: the dispatcher would work out the type of every array at every call.
        entry = score_row.compile(tuple(map(score_row.typeof_pyval, (*arguments, 0))))  # type: ignore[attr-defined]
        self.text, self.score = data.data, functools.partial(entry, *arguments)

    def predict(self, row: Row) -> float:
        try:
            text = quick_json(row)
        except TypeError:
            return self.general(row)
        if (size := len(text)) >= LONGEST:
            return self.general(row)
        self.text[:size] = text
        probability, shape = self.score(size)
        if probability and (shape in self.shapes or len(self.shapes) >= MOST_SHAPES):
            return probability
        general = self.general(row)
        if probability:
            self.shapes.add(shape)
        return general


def _scoring(ensemble: Any, examples: Examples) -> tuple[Any, ...]:
    """The state of each learner and of the mix, with room to work in."""
    learners = [(one.state, one.scratch(examples.longest), blank(examples, one.settings)) for one in ensemble.learners]
    state = ensemble.mix.state
    leads, out = np.zeros((1, len(state.shares)), np.float32), np.zeros((1 + len(learners), 1), np.float32)
    ftrl, adpredictor = learners
    return ftrl, (*adpredictor, EIGHT), (state, leads, out, np.zeros(len(state.shares)))


@kernel
def score_row(reading: Any, features: Any, ftrl: Any, adpredictor: Any, mix: Any, size: int) -> tuple[float, U64]:
    """The probability, or 0 for a row that can't be used, and a digest of which keys are unknown or absent."""
    data, keys, starts, ends, rows, recipe, out = reading
    data[size] = LF
    locate_objects(data[: size + 1 + PADDING], keys, starts, ends, rows)
    out.times[0] = math.nan
    if rows[0].verdict != SOUND or encode(recipe, data, starts, ends, out):
        return 0.0, U64(0)
    absent, any_present = _absences(recipe, ends[0])
    if not any_present:
        return 0.0, U64(0)
    return _probability(out, features, ftrl, adpredictor, mix), rows[0].strange + absent


@inline
def _absences(recipe: Recipe, ends: Array) -> tuple[U64, bool]:
    digest, any_present = U64(0), False
    for step in recipe.steps:
        digest += U64(step.seed) * U64(ends[step.column] == 0)
        any_present |= ends[step.column] != 0
    return digest, any_present


@inline
def _probability(encoded: Encoded, features: Any, ftrl: Any, adpredictor: Any, mix: Any) -> float:
    (examples, hashed, tally), (state, leads, out, move) = features, mix
    encoded.weights[0] = 0  # so that nothing is learned
    lay_out(encoded.hashes, hashed, examples.starts, examples.sizes, examples.slots)
    follow(tally, np.int64(0), examples.labels, encoded.weights, examples.bases)
    first, second = ftrl[2], adpredictor[2]
    predict_ftrl(ftrl[0], examples, ftrl[1], first)
    predict_adpredictor(adpredictor[0], examples, adpredictor[1], second)
    to_logits(adpredictor[3], second.logits, second.doubt)
    place(first.logits, examples.bases, np.int64(0), leads)
    place(second.logits, examples.bases, first.logits.shape[1], leads)
    stack(state, leads, examples.bases, examples.labels, encoded.weights, out, move)
    to_probabilities(out[0])
    return np.float64(out[0, 0])
