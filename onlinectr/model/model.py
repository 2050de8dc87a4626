"""A model: its schema, features and learners, and its progressive metrics."""

import contextlib
from collections.abc import Iterable, Iterator

import numpy as np

from onlinectr.batch import Array, Batch
from onlinectr.errors import UsageError
from onlinectr.logs.columns.masking import masked
from onlinectr.model.features.crosses import without_columns
from onlinectr.model.features.horizon import Horizon
from onlinectr.model.features.pipeline import NEW, Features, Origin
from onlinectr.model.features.transform import time_column
from onlinectr.model.learners.ensemble import Ensemble
from onlinectr.model.learners.inheriting import inherit
from onlinectr.model.scorecard import Scorecard
from onlinectr.model.scores import Scores
from onlinectr.model.source_rates import SourceRates
from onlinectr.native.replay import Run, call
from onlinectr.options.learning import Learning
from onlinectr.options.reading import Layout
from onlinectr.schema import Schema
from onlinectr.support.cores import CallList, CallQueue, usable_cores
from onlinectr.support.records import as_numbers

LINEAR_TABLES = "adpredictor.table", "ftrl.table", "sgd.table", "linear.table"
STATE = "state."  # before the names of the arrays that go in MODEL.state
PARALLEL_FEATURES = 2**16  # in a batch, from which a second thread pays
SMALL_ARRAY = 2**14  # elements; larger arrays are tables, in which any mix of old and new rows is valid


class Model:
    """`predict` and `step` can be recorded, and repeated on new rows in the same arrays (`native/replay.py`).

    A recording gives `room`, the most features that a row's lists may add. It holds while `revision` stays the same.

    A model with a head learns large batches in three stages, each on its own thread. The caller makes the features and
    goes on to the next batch. AdPredictor runs next, and the rest last. Whatever reads the learners or the scores
    waits for them.
    """

    def __init__(self, layout: Layout, schema: Schema, options: Learning, origin: Origin = NEW) -> None:
        self.layout = layout
        self.schema = schema
        self.options = options
        self.features = Features(schema, options, origin)
        self.core_stage, self.last_stage = CallQueue(), CallQueue()
        self._ensemble = Ensemble(options, self.features)
        self.horizon = Horizon(options.horizon_span, self.features.slots) if options.mixed or options.count else None
        if self.horizon and self.horizon.timed:
            time_column(schema, "--horizon as a duration")
        self.source_rates = SourceRates(schema)
        self._progressive = Scorecard(self.ensemble.names)
        self.revision, self.changing = 0, self.features.changing
        self.before_change: Model | None = None  # what is saved in its place until it learns: see `resuming.py`
        self.before_refit: dict[str, Array] | None = None  # while the head is refitted: arrays to fall back on

    @property
    def ensemble(self) -> Ensemble:
        self.last_stage.finish()
        return self._ensemble

    @property
    def progressive(self) -> Scorecard:
        self.last_stage.finish()
        return self._progressive

    @property
    def base_rate(self) -> float:
        """The click rate of the rows learned."""
        return self.progressive.whole.rate

    @property
    def learned_slots(self) -> Array:
        """A table with zeros in the slots of values that were never learned. It has no rows if no learner has one."""
        arrays = self.ensemble.members.arrays()
        tables = (table for name, table in arrays.items() if name.endswith(LINEAR_TABLES))
        return next(tables, np.zeros((0, 1), np.float32))

    def learn(self, batch: Batch, measured: bool = True) -> Scores:
        """Score each row, then learn from it. If it is `measured`, its score counts in the progressive metrics."""
        parts, rest = [], masked(batch, self.schema)
        while self.horizon and (rows := self.horizon.advance(rest)):
            parts.append(self.learn_in_stages(rest[:rows], measured))
            self.end_epoch()
            rest = rest[rows:]
        if len(rest) or not parts:
            parts.append(self.learn_in_stages(rest, measured))
        return Scores.concatenated(parts)

    def learn_in_stages(self, batch: Batch, measured: bool) -> Scores:
        is_large = len(batch) * self.features.size >= PARALLEL_FEATURES
        if not (is_large and self._ensemble.head and usable_cores() > 1):
            self.last_stage.finish()
            return self.step(batch, call, measured=measured)
        core, later = CallList(), CallList()
        scores = self.step(batch, call, measured=measured, stages=(core, later))
        core_done = self.core_stage.submit(core)
        scores.filled = self.last_stage.submit([core_done.result, *later])
        return scores

    def step(
        self, batch: Batch, run: Run, room: int = 0, measured: bool = True, stages: tuple[Run, Run] | None = None
    ) -> Scores:
        """The part of `learn` for rows of one epoch, which the horizon has counted. `stages` take the later calls."""
        core, later = stages or (run, run)
        if len(batch):
            self.before_change = None
        genuine = self.source_rates.without_weight(batch, run) if self.source_rates else batch
        if self.features.weight_scale:
            genuine = self.features.weight_scale.rescaled(genuine, run)
        examples = self.features.learn(genuine, run, room)
        if self.horizon:
            self.horizon.note(examples, run)
        scores = self._ensemble.learn(genuine, examples, core, later)
        if self.source_rates:
            self.source_rates.learn(batch, scores.probabilities, later)
        if measured:
            self._progressive.add(batch, scores.probabilities, scores.members, later, self._ensemble.strides())
        return scores

    def end_epoch(self) -> None:
        assert self.horizon
        arrays = self.arrays()
        self.before_refit = {name: own.copy() if own.size <= SMALL_ARRAY else own for name, own in arrays.items()}
        slots = self.horizon.end_epoch()
        if self.ensemble.trainer and not self.ensemble.repeating:
            self.revision += self.ensemble.trainer.end_epoch(slots, self.horizon.rows, self.horizon.longest())
        self.features.end_epoch(slots)
        self.before_refit = None

    def predict(self, batch: Batch, run: Run = call, room: int = 0) -> Scores:
        """Safe beside a thread that learns: the calls are planned for one set of crosses, and then made."""
        calls: list[tuple] = []
        with self.changing:
            batch = masked(batch, self.schema, run)
            scores = self.ensemble.predict(self.features.apply(batch, run, room), lambda *one: calls.append(one))
            source_rates = self.source_rates
        for one in calls:
            run(*one)
        if source_rates:
            source_rates.predict(batch, scores.probabilities, run)
        return scores

    def drop(self, columns: Iterable[str]) -> None:
        """Ignore these columns from now on. Predictions stay near what they were with the columns missing."""
        schema = self.schema.ignoring(columns)
        if not schema.features:
            raise UsageError("the model would have no column left to learn from")
        self.change(schema, without_columns(self.options, self.features.fields, set(schema.ignored)))

    def change(self, schema: Schema, options: Learning) -> None:
        """Take other columns or feature options, and keep what was learned of each field whose name stays the same."""
        new = Model(self.layout, schema, options, self.features.origin_of(Features(schema, options)))
        new.features.inherit(self.features)
        inherit(new.ensemble, self.ensemble)
        if new.horizon and self.horizon:
            new.horizon.position[:], new.horizon.clock[:] = self.horizon.position, self.horizon.clock
            new.horizon.end_epoch()  # so that the head's new sample has a whole epoch before it is fitted
            new.horizon.forget_journal()
        self.adopt(new)
        self.before_change = None

    def adopt(self, new: "Model") -> None:
        """Take another model's parts, in one step for the threads that predict. The metrics and sources stay."""
        self.last_stage.finish()
        with self.changing:
            new.features.changing = self.changing
            self.schema, self.options = new.schema, new.options
            self.features, self._ensemble, self.horizon = new.features, new.ensemble, new.horizon
            self.source_rates = SourceRates(new.schema, self.source_rates.sources)
            self.revision += 1

    @contextlib.contextmanager
    def another_pass(self) -> Iterator[None]:
        """For learning the same rows again. None may count its own future, so the head is left as it is."""
        self.features.rewind()
        if self.horizon:
            self.horizon.rewind()
        self.ensemble.repeating = True
        try:
            yield
        finally:
            self.ensemble.repeating = False
            if self.horizon:
                self.horizon.forget_journal()

    def live_arrays(self) -> dict[str, Array]:
        """The arrays that each row changes in place, and that loading copies into."""
        parts = {"features": self.features.arrays(), "learners": self.ensemble.arrays()}
        parts |= {"progressive": self.progressive.arrays(), "horizon": self.horizon.arrays() if self.horizon else {}}
        return {f"{part}.{name}": array for part, arrays in parts.items() for name, array in arrays.items()}

    def arrays(self) -> dict[str, Array]:
        """Those of the model file, which hold no rows. `model/restoring.py` makes a model of them."""
        training = self.ensemble.trainer.arrays() if self.ensemble.trainer else {}
        origin = {"origin": self.features.origin.array()}
        sources = {"sources": as_numbers(self.source_rates.sources)} if self.source_rates else {}
        return self.live_arrays() | origin | sources | {f"training.{name}": array for name, array in training.items()}

    def state_arrays(self) -> dict[str, Array]:
        """Those that only training needs. They hold rows, and a model can go on learning without them."""
        training = self.ensemble.trainer.state_arrays() if self.ensemble.trainer else {}
        return {f"{STATE}training.{name}": array for name, array in training.items()}
