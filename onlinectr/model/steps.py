"""A step of learning or scoring, and the callbacks that observe the steps."""

import contextlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

from onlinectr.batch import Array, Batch
from onlinectr.logs.sources.logs import Log
from onlinectr.model.model import Model
from onlinectr.model.scorecard import Scorecard, Tally
from onlinectr.model.scores import Scores
from onlinectr.support.routing import Routed, Status
from onlinectr.support.saved import Component

Summary = dict[str, Any]  # what --json prints
STEPS_BEHIND = 5  # by which background callbacks may lag


class RankingScores(NamedTuple):
    """With `--serve-as`, what a request's rows are ranked by: see `analysis/evaluation/as_served.py`."""

    model: Array
    baseline: Array | None
    adjusted: Array | None  # a mask of the rows whose baseline was given the effect of those columns


class Step(NamedTuple):
    routed: Routed  # every row read
    rows: Batch  # those among them that were scored
    scores: Scores
    ranking: RankingScores | None = None

    @property
    def ranked_by(self) -> Array:
        return self.ranking.model if self.ranking else self.scores.probabilities


class Progress(NamedTuple):
    doing: str
    logs: Sequence[Log]
    rows: int
    tally: Tally | None = None  # the running metrics, where there are any


Scorer = Callable[[Batch], Scores]  # as a rule, a model's `predict`
OnProgress = Callable[[Progress], None]


class Callback(Component):
    """Observes each step of a run."""

    def scored(self, step: Step) -> None:
        """A step of the first pass, with progressive scores, as soon as it is read. Its labels may not be known yet."""

    def trained(self, step: Step) -> None:
        """The same rows with their labels. Rows that wait for a conversion come later, and only if they are learned."""

    def held_out(self, step: Step) -> None:
        """Held-out rows, in order, scored by the frozen model that is kept."""

    def finish(self, model: Model, summary: Summary) -> None:
        """Add to the summary what depends on the rest of it, once all rows have been scored."""


class FrozenLabels:
    """Gives their labels to rows that a frozen model has scored. Most logs have them already."""

    def __call__(self, step: Step) -> Step:
        return step

    def summary(self) -> Summary:
        """What it adds to those rows' metrics."""
        return {}


def train(model: Model, stream: Iterable[Routed]) -> Iterator[Step]:
    """Learn rows that have been through the learning loop and its checks before, as in a second pass."""
    for routed in stream:
        rows = routed.rows(Status.TRAINED)
        yield Step(routed, rows, model.learn(rows))


def score(scorer: Scorer, stream: Iterable[Routed]) -> Iterator[Step]:
    """Score each held-out row, and change nothing."""
    for routed in stream:
        rows = routed.rows(Status.HELD_OUT)
        yield Step(routed, rows, scorer(rows))


def assess(model: Model, steps: Iterable[Step], callbacks: Sequence[Callback] = ()) -> Scorecard:
    card = Scorecard(model.ensemble.names)
    for step in steps:
        card.add(step.rows, step.scores.probabilities, step.scores.members)
        for callback in callbacks:
            callback.held_out(step)
    return card


class BackgroundCallbacks(Callback):
    """Runs callbacks on a thread of their own, a few steps behind. Only in `finish` may they use the model."""

    def __init__(self, callbacks: Sequence[Callback], files: contextlib.ExitStack) -> None:
        self.callbacks = callbacks
        self.thread = files.enter_context(ThreadPoolExecutor(1))
        self.pending: deque[Future[object]] = deque()

    def trained(self, step: Step) -> None:
        self.submit(step, [callback.trained for callback in self.callbacks])

    def held_out(self, step: Step) -> None:
        self.submit(step, [callback.held_out for callback in self.callbacks])

    def submit(self, step: Step, methods: Sequence[Callable[[Step], object]]) -> None:
        self.pending.append(self.thread.submit(lambda: [method(step) for method in methods]))
        self.wait(STEPS_BEHIND)

    def wait(self, behind: int) -> None:
        while len(self.pending) > behind:
            self.pending.popleft().result()

    def finish(self, model: Model, summary: Summary) -> None:
        self.wait(0)
        for callback in self.callbacks:
            callback.finish(model, summary)
