"""Online learning from rows in memory."""

from collections.abc import Iterable

from onlinectr.api.data import Row, dicts_log
from onlinectr.batch import Array, Batch
from onlinectr.columns.labels import NonClickCheck
from onlinectr.columns.leakage import LeakDetector
from onlinectr.errors import DataError
from onlinectr.formats.limits import SAMPLE_ROWS
from onlinectr.model import Model
from onlinectr.options.config import Config
from onlinectr.pipeline.discovery import discover
from onlinectr.reading.memory import MemoryReader, checked
from onlinectr.sources.logs import Log


class OnlineModel:
    """A model with its in-memory reader."""

    def __init__(self, model: Model, leaks: LeakDetector | None = None) -> None:
        self.model = model
        self.reader = MemoryReader(model.layout, model.schema)
        self.leaks = leaks
        self.non_clicks = NonClickCheck(model.schema)

    def __reduce__(self) -> tuple[object, ...]:
        return OnlineModel, (self.model, self.leaks)

    def predict(self, batches: Iterable[Batch]) -> list[Array]:
        return [self.model.predict(checked(batch)).probabilities for batch in batches]

    def predict_one(self, row: Row, warn: bool = True) -> float:
        return float(self.predict(self.reader.over([dicts_log([row])], False, warn))[0][0])

    def read(self, logs: Iterable[Log], warn: bool = True) -> list[Batch]:
        """All the rows at once, so that a bad one is found before any is learned."""
        return list(map(checked, self.reader.over(logs, True, warn)))

    def learn(self, batches: list[Batch]) -> list[Array]:
        for batch in batches:
            self.non_clicks.refuse(batch)
        if self.leaks:
            for batch in batches:
                self.leaks.watch(batch)
        return [self.model.learn(batch).probabilities for batch in batches]

    def learn_one(self, row: Row) -> float:
        return float(self.learn(self.read([dicts_log([row])]))[0][0])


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
        self.logs += logs
        self.rows = rows
        return online, batches

    def _guess(self, online: OnlineModel | None, logs: list[Log]) -> OnlineModel:
        model, _ = discover([*self.logs, *logs], self.config)
        if not online or model.schema != online.model.schema:
            online = OnlineModel(model, LeakDetector(model.schema))
            online.learn(online.read(self.logs, warn=False))
        return online
