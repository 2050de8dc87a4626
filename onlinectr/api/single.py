"""One dict at a time.

To open a log of one row costs far more than the row does. Here each thread has its room made once, and one call of
compiled code finds the cells.
"""

import functools
import math
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from onlinectr.api.data import Row
from onlinectr.api.online import OnlineModel
from onlinectr.api.spelling import quick_json
from onlinectr.batch import Array, Batch, Cells, Place
from onlinectr.encoding.encoder import encode
from onlinectr.features.examples import Examples
from onlinectr.features.pipeline import lay_out
from onlinectr.features.prior import track_prior
from onlinectr.formats.base import Located
from onlinectr.formats.blocks import LF, ROOM
from onlinectr.formats.jsonwalk import VALUE, place_values, walk_object
from onlinectr.learners.contract import empty_prediction
from onlinectr.learners.ensemble import DEFAULT, to_probabilities
from onlinectr.learners.linear.adpredictor import EIGHT, to_logits
from onlinectr.learners.linear.adpredictor import predict as predict_adpredictor
from onlinectr.learners.linear.ftrl import predict as predict_ftrl
from onlinectr.learners.mix import stack, write_deltas
from onlinectr.native.bytes import PADDING
from onlinectr.native.jit import I64, U64, kernel
from onlinectr.reading.memory import checked
from onlinectr.reading.plan import EncodingPlan

LONGEST = 1 << 16  # bytes of JSON; a longer row goes the general way
MOST_SHAPES = 1000  # sets of keys that are checked for misspellings


Use = Callable[[], float]  # scores or learns the row that was last located


class SingleRow(threading.local):
    """Handles one dict in per-thread buffers. Unusual rows fall back to `general`, which gives any warning."""

    def __init__(
        self,
        plan: EncodingPlan,
        prepare: Callable[[EncodingPlan, Located], Use],
        general: Callable[[Row], float],
        shapes: set[int],
    ) -> None:
        self.general, self.shapes = general, shapes
        format: Any = plan.format
        data, values = np.zeros(ROOM * (LONGEST + PADDING), np.uint8), np.zeros(LONGEST // 2, VALUE)
        starts, ends = np.zeros((2, 1, len(format.names)), np.int32)
        features = np.array([format.names.index(name) for name in plan.schema.features])
        self.text = data.data
        self.locate = _bound(locate_row, (data, format.keys, starts, ends, values, features), 0)
        cells = Cells(format.names, format.titles, data, starts, ends)
        self.use = prepare(plan, Located(cells, np.ones(1, np.int64), Place(), lambda _: b""))

    def take(self, row: Row) -> float:
        try:
            text = quick_json(row)
        except TypeError:
            return self.general(row)
        if (size := len(text)) >= LONGEST:
            return self.general(row)
        self.text[:size] = text
        shape = self.locate(size)
        if shape and (shape in self.shapes or len(self.shapes) >= MOST_SHAPES):
            return self.use()
        probability = self.general(row)
        self.shapes.add(shape)
        return probability


def as_batch(step: Callable[[list[Batch]], list[Array]], plan: EncodingPlan, located: Located) -> Use:
    return lambda: float(step([checked(plan.batch(located))])[0][0])


def predicting(online: OnlineModel, plan: EncodingPlan, located: Located) -> Use:
    """FTRL or the default mix, with no features but the encoder's own, needs only one kernel."""
    model, cells, batched = online.model, located.cells, as_batch(online.predict, plan, located)
    plain = len(model.features.names) == 1 + len(model.schema.fields) and not model.schema.masked
    if not plain or model.ensemble.names not in (("ftrl",), DEFAULT) or plan.time_format.format or plan.schema.serve_as:
        return batched
    out = plan.allocate(1)
    for array in out:
        array.fill(0)
    examples = model.features.apply(Batch("", located.lines, *out[:5]))
    reading = plan.recipe, cells.data, cells.starts, cells.ends, out
    features = examples, model.features.slots - 2, model.features.prior.tally
    score = _bound(score_row, (reading, features, *_scoring(model.ensemble, examples)))
    return lambda: score() or batched()


def _bound(function: Any, first: tuple[Any, ...], *later: Any) -> Callable[..., Any]:
    """The compiled function itself: the dispatcher would work out the type of every array at every call."""
    return functools.partial(function.compile(tuple(map(function.typeof_pyval, (*first, *later)))), *first)


def _scoring(ensemble: Any, examples: Examples) -> tuple[Any, ...]:
    """The state of each learner and of the mix, with room to work in."""
    learners = [
        (one.state, one.scratch(examples.longest), empty_prediction(examples, one.settings))
        for one in ensemble.learners
    ]
    if not ensemble.mix:
        return learners[0], None
    state = ensemble.mix.state
    deltas, out = np.zeros((1, len(state.shares)), np.float32), np.zeros((1 + len(learners), 1), np.float32)
    ftrl, adpredictor = learners
    return ftrl, ((*adpredictor, EIGHT), state, deltas, out, np.zeros(len(state.shares)))


@kernel
def locate_row(data: Array, keys: Array, starts: Array, ends: Array, values: Array, features: Array, size: int) -> U64:
    """A digest of which keys are unknown or absent. It is 0 for what is no object, or has no feature."""
    data[size] = LF
    _, count = walk_object(data, I64(0), keys, values)
    digest, present = place_values(data, values[:count], starts[0], ends[0], size + 1)[0], False
    for column in features:
        digest = digest * U64(0x9E3779B97F4A7C15) + U64(ends[0, column] == 0)
        present |= ends[0, column] != 0
    return digest | U64(1 << 62) if present else U64(0)


@kernel
def score_row(reading: Any, features: Any, ftrl: Any, mix: Any) -> float:
    """The probability, or 0 for a flawed row. It calls kernels as `EncodingPlan.batch` and `Model.predict` do."""
    recipe, data, starts, ends, encoded = reading
    encoded.times[0] = math.nan
    if encode(recipe, data, starts, ends, encoded):
        return 0.0
    examples, hashed, tally = features
    encoded.weights[0] = 0  # so that nothing is learned
    lay_out(encoded.hashes, hashed, examples.starts, examples.sizes, examples.slots)
    track_prior(tally, np.int64(0), examples.labels, encoded.weights, examples.prior_logits)
    first = ftrl[2]
    predict_ftrl(ftrl[0], examples, ftrl[1], first)
    if mix is None:
        to_probabilities(first.logits[0])
        return np.float64(first.logits[0, 0])
    adpredictor, state, deltas, out, move = mix
    second = adpredictor[2]
    predict_adpredictor(adpredictor[0], examples, adpredictor[1], second)
    to_logits(adpredictor[3], second.logits, second.variance)
    write_deltas(first.logits, examples.prior_logits, np.int64(0), deltas)
    write_deltas(second.logits, examples.prior_logits, first.logits.shape[1], deltas)
    stack(state, deltas, examples.prior_logits, examples.labels, encoded.weights, out, move)
    to_probabilities(out[0])
    return np.float64(out[0, 0])
