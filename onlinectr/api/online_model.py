"""Online learning from rows in memory."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from onlinectr.api.data import SOURCE, Row, dicts_log, joined
from onlinectr.api.predictor import Predictor, Shapes
from onlinectr.api.spelling import as_request
from onlinectr.batch import Array, Batch
from onlinectr.checks.duplicates.duplicate_filter import were_kept
from onlinectr.checks.leaks.leak_filter import refuse_leaks
from onlinectr.errors import DataError
from onlinectr.logs.columns.labels import NonClickCheck
from onlinectr.logs.formats.limits import SAMPLE_ROWS
from onlinectr.logs.reading.memory import checked
from onlinectr.logs.sources.logs import Log
from onlinectr.model import store
from onlinectr.model.features.pipeline import RowTooLong
from onlinectr.model.model import Model
from onlinectr.model.steps import Step
from onlinectr.options.config import Config
from onlinectr.support.interrupts import whole_steps
from onlinectr.support.routing import Routed, Status
from onlinectr.support.saved import SavedComponents
from onlinectr.training.loop import LearningLoop
from onlinectr.training.row_learner import RowLearner
from onlinectr.training.stages.discovery import discover, restarting


class OnlineModel(Predictor):
    """A model that also learns rows in memory, on one thread at a time."""

    def __init__(self, model: Model, saved: SavedComponents, keep_duplicates: bool = False) -> None:
        super().__init__(model)
        self.loop = LearningLoop(model, saved, Config.parse({"keep_duplicates": keep_duplicates or were_kept(saved)}))
        self.non_clicks = NonClickCheck(model.schema)
        self.learned_shapes = Shapes()
        self.learner: RowLearner | None = None
        self.loaded_ids: dict[int, str] = {}  # of the file that it was loaded from, by the rows that it had then

    def loaded_from(self, checkpoint: store.Checkpoint) -> None:
        self.loaded_ids = {self.model.progressive.whole.rows: checkpoint.id}

    def checkpoint_id(self) -> str:
        """That of its file or, if it has learned since it was loaded, of the file that `save` would write."""
        return self.loaded_ids.get(self.model.progressive.whole.rows) or store.id_for(self.loop.contents())

    def read(self, logs: Iterable[Log], warn: bool = True) -> list[Batch]:
        """All the rows at once, so that a bad one is found before any is learned."""
        return list(map(checked, self.reader.over(logs, True, warn)))

    def learn(self, batches: list[Batch]) -> list[Array]:
        """An interrupt stops it between two batches."""
        for batch in batches:
            self.non_clicks.refuse(batch)
        steps = self.loop.run(map(Routed.of, batches))
        return whole_steps(map(self.probabilities_of, steps))

    def probabilities_of(self, step: Step) -> Array:
        """A duplicate is not learned, and is scored once its batch has been."""
        batch, trained = step.routed.batch, step.routed.mask(Status.TRAINED)
        if len(step.rows) == len(batch):
            return step.scores.probabilities
        probabilities = np.empty(len(batch), np.float32)
        probabilities[trained] = step.scores.probabilities
        probabilities[~trained] = self.model.predict(batch[~trained]).probabilities
        return probabilities

    def learn_one(self, row: Row) -> float:
        """A row that is bad, has new keys or is otherwise unusual is read as a log."""
        shape, probability = self.learn_if_usual(row, self.learned_shapes)
        if probability is None:
            batches = self.read([dicts_log([row])])
            probability = self.learn(batches)[0].item()
            self.learned_shapes.add(shape)
        return probability

    def learn_if_usual(self, row: Row, shapes: Shapes | None = None) -> tuple[int, float | None]:
        """The shape of the row's keys, and its prediction if it was learned. A usual row has one of any `shapes`."""
        learner = self.learner
        if learner is None or learner.prepared.schema is not self.model.schema:
            learner = self.learner = RowLearner(self.loop, SOURCE)
        shape = 0
        try:
            shape = learner.prepared.read_row(as_request(row))
            known = shapes is None or shape in shapes or shapes.is_full()
            usual = known and learner.is_usual(self.non_clicks.usual)
        except (TypeError, DataError, RowTooLong):
            usual = False
        return shape, learner.learn() if usual else None


@dataclass(frozen=True)
class WarmUpBuffer:
    """A model's first rows, which decide the columns' roles.

    A run waits for them all, but a caller wants answers meanwhile. So the rows are kept, and the roles are guessed anew
    whenever the rows have doubled or the last guess doesn't fit. A new guess starts the model again, which therefore
    ends up just as if it had waited.
    """

    config: Config
    logs: tuple[Log, ...] = ()
    rows: int = 0
    guessed_from: int = 0  # the rows that there were at the last guess

    @property
    def over(self) -> bool:
        return self.rows >= SAMPLE_ROWS

    def needs_guess(self, rows: int) -> bool:
        """Whether it is time for another, with so many rows."""
        return rows >= min(2 * self.guessed_from, SAMPLE_ROWS)

    def with_row(self, log: Log) -> "WarmUpBuffer":
        return replace(self, logs=tuple(joined([*self.logs, log])), rows=self.rows + 1)

    def read(self, online: OnlineModel | None, logs: list[Log]) -> tuple["WarmUpBuffer", OnlineModel, list[Batch]]:
        """A buffer that has the new rows too, the model that is to learn them, and the rows. Nothing is changed."""
        config, guessed_from = self.config, self.guessed_from
        try:
            batches = online.read(logs, warn=False) if online else []
        except DataError:
            batches = []
        rows = self.rows + sum(map(len, batches))
        if not online or not batches or self.needs_guess(rows):
            online, config = self.guess(online, logs)
            batches = online.read(logs, warn=False)
            guessed_from = rows = self.rows + sum(map(len, batches))
        return WarmUpBuffer(config, tuple(joined([*self.logs, *logs])), rows, guessed_from), online, batches

    def guess(self, online: OnlineModel | None, logs: list[Log]) -> tuple[OnlineModel, Config]:
        """A model that has learned the buffer's rows, with roles that fit the new rows too; and its options."""
        all_logs = [*self.logs, *logs]

        def attempt(config: Config, _: object) -> tuple[OnlineModel, Config]:
            model, _ = discover(all_logs, config)
            new = OnlineModel(model, SavedComponents(), config.skipping.keep_duplicates)
            refuse_leaks(model, config.roles, new.read(all_logs, warn=False))
            return new, config

        new, config = restarting(attempt, self.config)
        if online and new.model.schema == online.model.schema:
            return online, config
        new.learn(new.read(self.logs, warn=False))
        return new, config
