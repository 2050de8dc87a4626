"""A click join of two followed logs."""

import functools
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from onlinectr.batch import Batch
from onlinectr.logs.encoding.time_formats import TimeFormat
from onlinectr.logs.outputs.stored_text import for_storage
from onlinectr.logs.reading.reader import Reader
from onlinectr.logs.sources.logs import Log
from onlinectr.model.checkpoints import kept_descriptions
from onlinectr.model.migrations import journal_of
from onlinectr.model.model import Model
from onlinectr.model.steps import Summary
from onlinectr.options.config import Config
from onlinectr.schema import Schema, normalise
from onlinectr.support.notes import from_json, restoring, to_json
from onlinectr.support.saved import Saved, SavedComponents
from onlinectr.support.spool import Spool
from onlinectr.training.conversions.late_labels import Conversions
from onlinectr.training.join.join_reader import JoinReader, check_times, click_layout, click_schema, join_for
from onlinectr.training.join.journal import JournalState, Waiting
from onlinectr.training.join.state import JOIN, open_journal, read_checkpoint
from onlinectr.training.live.first_model import from_first_rows
from onlinectr.training.live.live_source import FollowedLog, LiveSource
from onlinectr.training.live.log_files import CaughtUp
from onlinectr.training.live.opening import CLICK_ENTRIES, open_clicks

log = logging.getLogger(__name__)


class LiveJoinReader(LiveSource):
    """A followed log of impressions, labelled from a followed log of clicks."""

    def __init__(
        self,
        impressions: FollowedLog,
        config: Config,
        model: Model,
        saved: SavedComponents,
        keep_cells: bool,
        conversions: Conversions | None,
    ) -> None:
        self.impressions, self.config = impressions, config
        self.rereadable = impressions.rereadable
        options, path = config.joining, config.saving.model
        checkpoint = read_checkpoint(saved.take(JOIN), normalise(options.join_on or ""), path)
        check_times("impression", model.schema, options)
        positions = SavedComponents({name: saved.take(name) for name in CLICK_ENTRIES if name in saved})
        self.clicks = open_clicks(config, positions if checkpoint else SavedComponents())  # lost clicks are read again
        self.clicks.begin(self.read_clicks)
        self.click_schema: Schema | None = None
        self.starved = False  # whether the last look for a batch ended in a wait for clicks
        trim = functools.partial(for_storage, config=config, schema=model.schema)
        self.journal = open_journal(path, checkpoint.state if checkpoint else None, trim) if path else None
        queue = Spool[Waiting]() if self.journal is None else self.journal
        time_format = TimeFormat.of(None, model.schema.time_style)
        make_join = functools.partial(join_for, config, time_format, queue, conversions)
        self.joined = JoinReader(
            impressions, self.clicks, self.has_all_clicks, make_join, config, model.schema, keep_cells
        )
        self.joined.join.on_going_back = self.go_back
        if checkpoint:
            self.joined.restore(checkpoint)

    def check_first(self, mark: Callable[[Batch], Batch]) -> None:
        self.joined.check_first(mark)

    def go_back(self) -> None:
        """A service must recover from a clock that was wrong for long. In a plain `fit`, the later rows are bad."""
        log.warning("the impressions' times have gone back by over an hour, and the join follows them")
        self.joined.join.rewind()

    def __iter__(self) -> Iterator[Batch]:
        self.joined.join.follow()
        self.starved = self.joined.ran_dry = False
        return iter(self.joined)

    def is_quiet(self, seconds: float) -> bool:
        """While impressions wait for clicks, no more of them are looked for."""
        if self.clicks.idle_seconds() < seconds or (self.starved and not self.clicks.is_drained(seconds)):
            return False
        return not self.joined.ran_dry or self.impressions.is_quiet(seconds)

    def is_over(self, stopped: bool, idle: bool) -> bool:
        return self.impressions.is_over(stopped, idle)

    def read_clicks(self, logs: Sequence[Log], titles: tuple[str, ...]) -> Reader:
        """The columns are found from a file's first rows, since `logs` are then a stream that can be read only once."""
        layout, options = click_layout(self.config), self.config.joining
        layout = replace(layout, columns=titles or layout.columns)
        if self.click_schema is None and all(one.rereadable for one in logs):
            self.click_schema = click_schema(logs, layout, options)
        elif self.click_schema is None:
            self.click_schema = from_first_rows(self.clicks, lambda first: click_schema(first, layout, options))
        if self.click_schema is None:
            raise CaughtUp
        return Reader(logs, layout, self.click_schema, keep_cells=True, labelled=False)

    def has_all_clicks(self) -> bool:
        self.starved = not self.clicks.has_given_all()
        return not self.starved

    def journal_state(self) -> JournalState | None:
        return None if self.journal is None else self.journal.state(self.joined.join.head is not None)

    def position(self) -> object:
        states = self.joined.state(self.journal_state()), self.joined.join.clock
        return self.impressions.position(), self.clicks.position(), to_json(states)

    def save(self) -> dict[str, Saved]:
        assert self.journal is not None
        self.journal.sync()
        join = self.joined.checkpoint(self.journal_state())
        return self.impressions.save() | self.clicks.save() | {JOIN: join.save()}

    def committed(self, saved: SavedComponents) -> None:
        assert self.journal is not None
        needed = [saved[JOIN].values["journal"]]
        if self.config.following.keep_checkpoints:
            needed += filter(None, map(journal_of, kept_descriptions(self.journal.model_path)))
        with restoring("a kept checkpoint's click join"):
            states = from_json(list[JournalState], needed)
        self.journal.prune(states)

    def summary(self) -> Summary:
        return self.impressions.summary() | self.clicks.summary() | self.joined.summary()

    def close(self) -> None:
        self.clicks.close()
