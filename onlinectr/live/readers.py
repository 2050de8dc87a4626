"""Where a live run's rows come from: one followed log, or two that are joined. Each keeps its place in the model."""

import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from onlinectr import store
from onlinectr.batch import Batch
from onlinectr.errors import DataError, Restart, UsageError
from onlinectr.formats.tables import probe
from onlinectr.join import reader as joining
from onlinectr.join.journal import Journal
from onlinectr.live.files import CaughtUp
from onlinectr.live.follower import Follower
from onlinectr.live.headers import tidied
from onlinectr.live.tail import TailReader
from onlinectr.model import Model
from onlinectr.options.declare import Given
from onlinectr.options.learning import Learning
from onlinectr.options.live import Joining
from onlinectr.options.reading import Layout
from onlinectr.pipeline import readers
from onlinectr.reading.reader import Reader
from onlinectr.schema import Schema
from onlinectr.sources.logs import Log
from onlinectr.spool import Spool
from onlinectr.training import Summary

log = logging.getLogger(__name__)

T = TypeVar("T")

JOIN = "join."  # before the names of a join's arrays among a model's extras


def new_model(follower: Follower, given: Given, all_there_is: bool) -> Model | None:
    """A model of the columns that `fit` would find, once there are rows enough to find them."""
    return from_first_rows(follower, lambda logs: model_of(logs, given, all_there_is))


def from_first_rows(follower: Follower, settle: Callable[[list[Log]], T]) -> T:
    """What a log's first rows decide. No line that a service steps over later may keep it from starting."""
    logs = follower.first_rows()
    try:
        return settle(logs)
    except DataError:
        return settle([part for one in logs for part in tidied(one)])


def model_of(logs: list[Log], given: Given, all_there_is: bool) -> Model | None:
    layout = Layout.pick(given)
    if not (found := probe(logs, layout, given.get("join_on") or given.get("label"))):
        return None

    schema = None

    def sample() -> Iterator[Log]:
        yield from logs
        if not (schema or all_there_is or logs[-1].size is None):
            raise CaughtUp

    # A file that was truncated has no header, so it is taken to have the first one's columns.
    stated = {**given, "columns": found.titles} if len(logs) > 1 else given
    try:
        reader = readers.reader(sample(), stated, None)
        schema = reader.schema
    except CaughtUp:
        return None
    try:
        for _ in reader if "clicks" not in given else ():
            pass  # a column that gives the label away shows here
    except Restart as again:
        log.warning(again.note)
        return model_of(logs, {**given, **again.options}, all_there_is)
    except DataError:
        pass  # it will be met again, and dealt with, when its turn comes
    return Model(replace(layout, columns=layout.columns or found.stand_ins), schema, Learning.pick(given))


class LiveReader:
    def __init__(self, path: str, given: Given, model: Model) -> None:
        def read(one: Log, titles: tuple[str, ...]) -> Reader:
            stated = {**given, "columns": titles} if titles else given
            return readers.reader([one], stated, model, keep_cells=True)

        self.model = model
        self.trail = TailReader(Follower(path, model.notes.get("marks", [])), read)
        if "marks" not in model.notes and model.progressive.whole.rows:
            self.trail.follower.leave_the_past()
            if "bookmark" in model.extras and (line := self.trail.skip_past(model.extras["bookmark"])):
                log.info("the model was fitted on %s as far as line %d, and goes on from there", path, line - 1)
            else:
                log.info("the model's last rows aren't in %s, so it learns that file from the top", path)

    def is_quiet(self, seconds: float) -> bool:
        return self.trail.follower.is_quiet(seconds)

    def next_batch(self) -> Batch | None:
        return self.trail.next_batch()

    def position(self) -> dict[str, object]:
        """Notes for the model, which differ whenever there is something new to save."""
        return {"marks": self.trail.follower.state()}

    def before_saving(self) -> None:
        pass

    def after_saving(self) -> None:
        pass

    def summary(self) -> Summary:
        return {}

    def close(self) -> None:
        self.trail.close()


class LiveJoinReader(LiveReader):
    def __init__(self, path: str, given: Given, model: Model, keep_cells: bool) -> None:
        super().__init__(path, given, model)
        self.given, self.options, state = given, Joining.pick(given), model.notes.get("join")
        joining.check_times("impression", model.schema, self.options)
        self.clicks = TailReader(Follower(given["clicks"], state["marks"] if state else []), self.read_clicks)
        self.click_schema: Schema | None = None
        self.joiner = joining.Joiner(self.options, self.trail.next_batch, self.clicks.next_batch, keep_cells)
        self.journal: Journal | None = None
        lost = False
        if saved := given.get("model"):
            target = Path(saved).resolve()
            folder = target.with_name(f"{target.name}.waiting")
            self.journal = Journal(folder, state and state["journal"])
            if state and (lost := not self.journal.is_whole()):
                log.warning(
                    "%s is gone or is not this checkpoint's, so %d waiting impressions are lost",
                    folder,
                    state["waiting"],
                )
                self.journal = Journal(folder, None)
        self.join = self.joiner.join(Spool() if self.journal is None else self.journal, self.has_all_clicks)
        if state:
            if state["key"] != self.joiner.key:
                raise UsageError(f"--join-on conflicts with {saved}, whose impressions wait by {state['key']}")
            arrays = {name.removeprefix(JOIN): array for name, array in model.extras.items()}
            self.join.restore(state | ({"taken": 0, "waiting": 0} if lost else {}), arrays)
            self.joiner.rejected = state["rejected"]

    def is_quiet(self, seconds: float) -> bool:
        clicks = self.clicks.follower  # while that log is missing, the impressions aren't looked at
        return time.monotonic() >= clicks.active + seconds and (clicks.behind or super().is_quiet(seconds))

    def next_batch(self) -> Batch | None:
        return self.join.next_batch()

    def read_clicks(self, one: Log, titles: tuple[str, ...]) -> Reader:
        layout = replace(Layout.pick(self.given), columns=titles)
        if self.click_schema is None:
            follower = self.clicks.follower
            self.click_schema = from_first_rows(follower, lambda logs: joining.click_schema(logs, layout, self.options))
        if self.click_schema is None:
            raise CaughtUp
        return Reader([one], layout, self.click_schema, keep_cells=True, labelled=False)

    def has_all_clicks(self) -> bool:
        follower = self.clicks.follower
        if follower.behind and not Path(follower.path).exists():
            log.info("impressions wait until %s is there", follower.path)
        return not follower.behind

    def position(self) -> dict[str, object]:
        state = self.join.state() | {"marks": self.clicks.follower.state(), "rejected": self.joiner.rejected}
        journal = self.journal.state(self.join.head is not None) if self.journal is not None else None
        return super().position() | {"join": state | {"key": self.joiner.key, "journal": journal}}

    def before_saving(self) -> None:
        assert self.journal is not None
        for path in self.journal.unsaved():
            store.sync(path)
        self.model.extras |= {JOIN + name: array for name, array in self.join.matcher.arrays().items()}

    def after_saving(self) -> None:
        assert self.journal is not None
        self.journal.saved(self.model.notes["join"]["journal"])

    def summary(self) -> Summary:
        return {"join": self.joiner.summary(self.join)}

    def close(self) -> None:
        super().close()
        self.clicks.close()


def live_for(path: str, given: Given, model: Model, keep_cells: bool) -> LiveReader:
    if "clicks" in given:
        return LiveJoinReader(path, given, model, keep_cells)
    if "join" in model.notes:
        raise UsageError("the model has impressions waiting for clicks; give --clicks and --join-on as before")
    return LiveReader(path, given, model)
