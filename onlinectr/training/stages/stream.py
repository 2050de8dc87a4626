"""The training stream: a run's rows, validated and routed, for a first pass and for any later ones."""

import contextlib
from collections import deque
from collections.abc import Callable, Iterator, Sequence

from onlinectr.analysis.evaluation.holdout import LastRows, holdout_for
from onlinectr.checks.bad_rows import validator_for
from onlinectr.checks.shuffling import shuffled, unless_sorted
from onlinectr.errors import DataError
from onlinectr.logs.sources.logs import Log
from onlinectr.model.model import Model
from onlinectr.model.scorecard import Tally
from onlinectr.model.steps import OnProgress, Progress
from onlinectr.options.column_names import row_key
from onlinectr.options.config import Config
from onlinectr.options.learning import Learning
from onlinectr.support.routing import Routed, Status
from onlinectr.support.saved import SavedComponents
from onlinectr.support.spool import Spool
from onlinectr.training.conversions.late_labels import conversions_for
from onlinectr.training.stages.backtest import Backtest, without_undated
from onlinectr.training.stages.callbacks import need_cells
from onlinectr.training.stages.discovery import discover
from onlinectr.training.stages.learned_files import LastLines
from onlinectr.training.stages.loops import loop_for
from onlinectr.training.stages.open_reader import open_reader, with_clicks
from onlinectr.training.stages.ordering import in_time_order


class TrainingStream:
    """Reads logs for a resumed model or, given none, for a new one made from their first rows."""

    def __init__(
        self,
        logs: Sequence[Log],
        config: Config,
        resumed: Model | None,
        saved: SavedComponents,
        on_progress: OnProgress,
        can_restart: Callable[[], bool],
    ) -> None:
        options = config.validation
        automatic = not options.holdout_day and (config.noise.denoise or options.passes > 1)
        if options.holdout_last or options.backtest or automatic:
            logs = in_time_order(logs, config, resumed)
        self.logs, self.config, self.on_progress = logs, config, on_progress
        self.holdout = holdout_for(config.validation, all(log.rereadable for log in logs))
        keep_cells = need_cells(config)
        if resumed:
            for log in logs:
                log.may_lack_columns = True  # it is one more of the model's files
            self.model, reader = resumed, open_reader(logs, config, resumed, keep_cells=keep_cells)
        else:
            self.model, reader = discover(logs, config, keep_cells)
        self.saved = saved
        conversions = conversions_for(config, saved, learns=True) if logs else None
        self.reader = with_clicks(reader, config, saved, keep_cells, conversions)
        self.loop, self.guard = loop_for(self.model, saved, config, conversions, keep_cells, can_restart)
        self.loop.attach(self.reader)
        self.backtest = Backtest(self.loop, config) if config.validation.backtest else None
        self.reader.check_first(self.loop.duplicates.mark)
        self.ends = LastLines()
        self.held: Spool[Routed] = Spool()

    def hold_out_last_tenth(self) -> None:
        schema = self.model.schema  # duplicates are known by all their cells
        schema = schema if row_key(schema) else schema.without_categories()
        bare = Model(self.model.layout, schema, Learning(("constant",)))
        stream = self.with_progress("counting rows", self.loop.replay_input(self.reread(bare)))
        rows = sum(routed.count(Status.TRAINED) for routed in stream)
        if rows < 10:
            with contextlib.ExitStack() as files:
                deque(self.first(files), 0)  # which names the bad rows, if they are the cause
            raise DataError(f"{rows} usable rows are too few to hold a tenth out")
        self.holdout = LastRows(rows // 10, rows)

    def first(self, files: contextlib.ExitStack) -> Iterator[Routed]:
        """The first pass: every row, validated and counted. Held-out rows are also kept in `held`."""
        files.callback(self.loop.close)
        validator = validator_for(self.model.schema, self.config, files)

        def validated() -> Iterator[Routed]:
            for routed in validator.route(self.reader):
                self.ends.add(routed.batch)
                yield routed
            validator.finish(labelled=not self.config.joining.late)

        def split(rows: Iterator[Routed]) -> Iterator[Routed]:
            return self.split(unless_sorted(rows, self.model.schema, self.config))

        stream = self.loop.route(validated(), split, ends=True)
        if self.backtest:
            stream = self.backtest.route(stream, self.guard)
        for routed in self.with_progress("learning", stream, self.model.progressive.whole):
            if routed.count(Status.HELD_OUT):
                self.held.push(Routed.of(routed.rows(Status.HELD_OUT), Status.HELD_OUT))
            yield routed

    def again(self, doing: str, keep_cells: bool = False) -> Iterator[Routed]:
        """The same rows, with the same statuses. Rows that have been added to the logs since are left out."""
        left = self.loop.counts.summary()["read"]
        stream = self.loop.replay(self.reread(self.model, keep_cells), self.split)
        for routed in self.with_progress(doing, stream):
            yield routed if len(routed.batch) <= left else routed.part(slice(left))
            left -= len(routed.batch)
            if left <= 0:
                return
        raise DataError("the log has lost rows since it was first read")

    def reread(self, model: Model, keep_cells: bool = False) -> Iterator[Routed]:
        reader = open_reader(self.logs, self.config, model, keep_cells=keep_cells)
        source = with_clicks(reader, self.config, self.saved, keep_cells)
        source.check_first(self.loop.duplicates.again().mark)
        return map(Routed.of, source)

    def split(self, stream: Iterator[Routed]) -> Iterator[Routed]:
        stream = shuffled(stream) if self.config.validation.shuffle else stream
        return self.holdout.route(map(without_undated, stream) if self.backtest else stream)

    def with_progress(self, doing: str, stream: Iterator[Routed], tally: Tally | None = None) -> Iterator[Routed]:
        rows = 0
        for routed in stream:
            yield routed
            rows += len(routed.batch)
            self.on_progress(Progress(doing, self.logs, rows, tally))
