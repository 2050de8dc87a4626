"""The one training loop, and its twin for rows that are only scored."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from onlinectr.batch import Batch
from onlinectr.evaluation.metrics import Scorecard, Tally
from onlinectr.learners.ensemble import Scores
from onlinectr.model import Model
from onlinectr.routing import Fate, Routed
from onlinectr.sources.logs import Log

Summary = dict[str, Any]  # what --json prints


class Step(NamedTuple):
    routed: Routed  # every row read
    rows: Batch  # those among them that were scored
    scores: Scores


class Progress(NamedTuple):
    doing: str
    logs: Sequence[Log]
    rows: int
    tally: Tally | None = None  # the running figures, where there are any


Scorer = Callable[[Batch], Scores]  # as a rule, a model's `predict`
Tell = Callable[[Progress], None]


class Watcher:
    """Something that looks on as a run goes by, and may add to its summary."""

    def trained(self, step: Step) -> None:
        """A step of the first pass, with progressive scores."""

    def held_out(self, step: Step) -> None:
        """Held-out rows, in order, scored by the frozen model that is kept."""

    def finish(self, model: Model, summary: Summary) -> None:
        pass


def train(model: Model, stream: Iterable[Routed]) -> Iterator[Step]:
    """Score each training row, then learn from it."""
    for routed in stream:
        rows = routed.rows(Fate.TRAINED)
        yield Step(routed, rows, model.learn(rows))


def score(scorer: Scorer, stream: Iterable[Routed]) -> Iterator[Step]:
    """Score each held-out row, and change nothing."""
    for routed in stream:
        rows = routed.rows(Fate.HELD_OUT)
        yield Step(routed, rows, scorer(rows))


def assess(model: Model, steps: Iterable[Step], watchers: Sequence[Watcher] = ()) -> Scorecard:
    card = Scorecard(model.ensemble.names)
    for step in steps:
        card.add(step.rows, step.scores.probabilities, step.scores.members)
        for watcher in watchers:
            watcher.held_out(step)
    return card
