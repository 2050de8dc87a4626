"""Online learning from rows in memory."""

import functools
from collections.abc import Iterable

from onlinectr.api.data import SOURCE, Row, dicts_log, joined
from onlinectr.api.predictor import Predictor, Shapes
from onlinectr.api.spelling import as_request
from onlinectr.batch import Array, Batch
from onlinectr.checks.leaks.leak_filter import LeakFilter, refuse_leaks
from onlinectr.errors import DataError
from onlinectr.logs.columns.labels import NonClickCheck
from onlinectr.logs.formats.limits import SAMPLE_ROWS
from onlinectr.logs.reading.memory import checked
from onlinectr.logs.sources.logs import Log
from onlinectr.model.features.pipeline import RowTooLong
from onlinectr.model.model import Model
from onlinectr.options.config import Config
from onlinectr.options.reading import Roles
from onlinectr.training.row_learner import RowLearner
from onlinectr.training.stages.discovery import discover, restarting


class OnlineModel(Predictor):
    """A model that also learns rows in memory, on one thread at a time."""

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.non_clicks, self.learned_shapes = NonClickCheck(model.schema), Shapes()
        self.learner: RowLearner | None = None

    def __reduce__(self) -> tuple[object, ...]:
        return OnlineModel, (self.model,)

    @functools.cached_property
    def leaks(self) -> LeakFilter:
        return LeakFilter(self.model, Roles())

    def read(self, logs: Iterable[Log], warn: bool = True) -> list[Batch]:
        """All the rows at once, so that a bad one is found before any is learned."""
        return list(map(checked, self.reader.over(logs, True, warn)))

    def learn(self, batches: list[Batch]) -> list[Array]:
        for batch in batches:
            self.non_clicks.refuse(batch)
        return [self.leaks.learn(batch).probabilities for batch in batches]

    def learn_one(self, row: Row) -> float:
        """A row that is bad, has new keys or is otherwise unusual is read as a log."""
        learner, shape = self.learner, 0
        if learner is None or learner.prepared.schema is not self.model.schema:
            learner = self.learner = RowLearner(self.leaks, SOURCE)
        try:
            shape = learner.prepared.read_row(as_request(row))
            known = shape in self.learned_shapes or self.learned_shapes.is_full()
            usual = known and learner.is_usual(self.non_clicks.usual)
        except (TypeError, DataError, RowTooLong):
            usual = False
        if usual and (probability := learner.learn()):
            return probability
        probability = self.learn(self.read([dicts_log([row])]))[0].item()
        self.learned_shapes.add(shape)
        return probability


class WarmUpBuffer:
    """A model's first rows, which decide the columns' roles.

    A run waits for them all, but a caller wants answers meanwhile. So the rows are kept, and the roles are guessed anew
    whenever the rows have doubled or the last guess doesn't fit. A new guess starts the model again, which therefore
    ends up just as if it had waited.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        self.logs: list[Log] = []
        self.rows = self.guessed_from = 0

    @property
    def over(self) -> bool:
        return self.rows >= SAMPLE_ROWS

    def read(self, online: OnlineModel | None, logs: list[Log]) -> tuple[OnlineModel, list[Batch]]:
        """The model that is to learn the rows next, and the rows. An error changes nothing."""
        try:
            batches = online.read(logs, warn=False) if online else []
        except DataError:
            batches = []
        rows = self.rows + sum(map(len, batches))
        if not online or not batches or rows >= min(2 * self.guessed_from, SAMPLE_ROWS):
            online = self._guess(online, logs)
            batches = online.read(logs, warn=False)
            self.guessed_from = rows = self.rows + sum(map(len, batches))
        self.logs = joined([*self.logs, *logs])
        self.rows = rows
        return online, batches

    def _guess(self, online: OnlineModel | None, logs: list[Log]) -> OnlineModel:
        def attempt(config: Config, _: object) -> tuple[OnlineModel, Config]:
            new = OnlineModel(discover([*self.logs, *logs], config)[0])
            refuse_leaks(new.model, config.roles, new.read([*self.logs, *logs], warn=False))
            return new, config

        new, self.config = restarting(attempt, self.config)
        if online and new.model.schema == online.model.schema:
            return online
        new.learn(new.read(self.logs, warn=False))
        return new


def Live(model: Model, leaks: None) -> OnlineModel:
    """Pickles from version 0.1.0 call this."""
    return OnlineModel(model)
