"""The learning loop, through which `fit`, `tune`, `--follow` and Python all teach a model new rows.

    source -> input checks -> hold-out -> guard -> leak filter, column monitor -> model -> observers

A checkpoint holds the model and what each of those components saves.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator

from onlinectr.analysis.evaluation.as_served import as_served
from onlinectr.analysis.summary import model_summary
from onlinectr.batch import Batch
from onlinectr.checks.check import Check
from onlinectr.checks.column_monitor import ColumnChanges
from onlinectr.checks.duplicates.duplicate_filter import DUPLICATES, DuplicateFilter
from onlinectr.checks.leaks.leak_filter import LeakFilter
from onlinectr.checks.skipping import SkippedTimes
from onlinectr.errors import DataError
from onlinectr.model import store
from onlinectr.model.model import Model
from onlinectr.model.restoring import kept_whole
from onlinectr.model.scores import Scores
from onlinectr.model.steps import Callback, FrozenLabels, Step, Summary
from onlinectr.options.config import Config
from onlinectr.schema import Schema
from onlinectr.support.routing import Routed, RowCounts, Status
from onlinectr.support.saved import Component, SavedComponents

Splitter = Callable[[Iterator[Routed]], Iterator[Routed]]  # holds rows out, and may shuffle them


class LearningLoop:
    """Learns batches, saves checkpoints and gives the summary.

    `saved` has the components of a resumed model, and each takes its own entry. A run that `can_restart` does so when
    it finds a leak. Python has no `guard`, since its caller needs each row's prediction at once.
    """

    def __init__(
        self,
        model: Model,
        saved: SavedComponents,
        config: Config,
        guard: Check | None = None,
        can_restart: Callable[[], bool] = lambda: False,
    ) -> None:
        self.model = model
        self.unclaimed = saved
        self.counts = RowCounts()
        self.as_served = as_served(model, config)
        self.duplicates = DuplicateFilter(model.schema, saved.take(DUPLICATES), config)
        self.leaks = LeakFilter(model, saved, config.roles, can_restart)
        self.columns = ColumnChanges(model, saved, measures=config.following.follow)

        self.input_checks: list[Check] = []  # these see the rows that will be held out too
        if config.skipping.skip:
            self.input_checks.append(SkippedTimes(config.skipping.skip, model.schema))
        self.input_checks.append(self.duplicates)
        self.training_checks: list[Check] = [guard] if guard else []  # no held-out label may affect these
        self.training_checks += [self.leaks, self.columns]
        self.checks = self.input_checks + self.training_checks

        self.callbacks: list[Callback] = list(self.checks)
        self.components: list[Component] = list(self.checks)

    def attach(self, *components: Component) -> None:
        """Add sources and observers. Each takes part in checkpoints and the summary, and a `Callback` sees steps."""
        self.components += components
        self.callbacks += [component for component in components if isinstance(component, Callback)]

    def run(self, stream: Iterable[Routed]) -> Iterator[Step]:
        """Check and learn the rows. When it asks `stream` for more, a checkpoint covers all those that it has had."""
        return map(self.learn, self.route(stream))

    def route(self, stream: Iterable[Routed], split: Splitter = iter, ends: bool = False) -> Iterator[Routed]:
        """Give each row its status, and count it. If the log `ends` with the stream, no check holds a row back."""

        def through(checks: list[Check], rows: Iterator[Routed]) -> Iterator[Routed]:
            for check in checks:
                rows = itertools.chain(check.route(rows), check.flush()) if ends else check.route(rows)
            return rows

        checked = through(self.input_checks, iter(stream))
        for routed in through(self.training_checks, split(checked)):
            self.counts.add(routed)
            yield routed

    def replay(self, stream: Iterable[Routed], split: Splitter = iter) -> Iterator[Routed]:
        """This run's rows again, with the statuses that `route` gave them."""
        rows = split(self.replay_input(stream))
        for check in self.training_checks:
            rows = check.replay(rows)
        return rows

    def replay_input(self, stream: Iterable[Routed]) -> Iterator[Routed]:
        rows = iter(stream)
        for check in self.input_checks:
            rows = check.replay(rows)
        return rows

    def learn(self, routed: Routed) -> Step:
        """Score and learn the training rows of a routed batch, and show the step to the observers."""
        rows = routed.rows(Status.TRAINED)
        if self.as_served:
            step = self.as_served.progressive(routed, rows, self.learn_rows)
        else:
            step = Step(routed, rows, self.learn_rows(rows))
        for callback in self.callbacks:
            callback.scored(step)
            callback.trained(step)
        return step

    def learn_rows(self, rows: Batch) -> Scores:
        scores = []
        for part in self.parts(rows):
            with kept_whole(self.model):
                scores.append(self.model.learn(part))
        return Scores.concatenated(scores)

    def parts(self, rows: Batch) -> Iterator[Batch]:
        """Training rows, cut wherever a check changes the model. Each part must be learned before the next is taken."""
        parts = iter([rows])
        for check in self.checks:
            parts = check.before_learning(parts)
        return parts

    def conclude(self) -> bool:
        """Let the checks judge by the rows so far, since the log has ended. Returns whether the model changed."""
        changed = [check.conclude() for check in self.checks]
        return any(changed)

    @property
    def has_learned(self) -> bool:
        return bool(self.model.progressive.whole.rows)

    def estimated_steps(self) -> Iterator[Step]:
        """At the end of a plain `fit`: rows for the metrics, if none has its final label yet."""
        return iter(())

    def frozen_labels(self) -> FrozenLabels:
        """What labels the rows that the model, as it now stands, has scored."""
        return FrozenLabels()

    def require_outcomes(self, rows: int) -> None:
        """Fail a run that has trained on so many rows, if the model has never had a click."""
        require_clicks(self.model.schema, rows, self.model.progressive.whole.clicks)

    def replace_model(self, model: Model) -> None:
        """Go on with another model of the same rows and columns. The checks keep what they know."""
        self.model = self.leaks.model = self.columns.model = model

    def saved_components(self) -> SavedComponents:
        saved = SavedComponents(self.unclaimed)
        for component in self.components:
            saved.update(component.save())
        return saved

    def contents(self) -> store.ModelContents:
        return store.contents_of(self.model, self.saved_components())

    def checkpoint(self, path: str) -> SavedComponents:
        """Save the model and every component, and return what those saved. The caller holds `store.writing(path)`."""
        saved = self.saved_components()
        store.save(self.model, path, saved)
        self.committed(saved)
        return saved

    def committed(self, saved: SavedComponents) -> None:
        for component in self.components:
            component.committed(saved)

    def close(self) -> None:
        """Delete what a plain `fit` has set aside on disk, unless a checkpoint has it."""

    def summary(self) -> Summary:
        summary = {"rows": self.counts.summary()} | model_summary(self.model)
        for component in self.components:
            summary |= component.summary()
        return summary


def require_clicks(schema: Schema, rows: int, clicks: float) -> None:
    if not rows:
        raise DataError("there is no usable row to train on")
    if not clicks:
        label = schema.title(schema.label)
        fix = (
            f"no {label} has a value of --positive" if schema.positive else f"if {label} isn't the label, give --label"
        )
        raise DataError(f"none of the {rows:,} training rows is a click; {fix}")
