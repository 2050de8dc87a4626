"""A second pass without the flagged rows, and the choice between the two models."""

import dataclasses
import logging
from collections.abc import Iterator
from typing import Any

import numpy as np

from onlinectr.batch import Array, Batch
from onlinectr.checks.noise.findings import REASONS, Findings, Flagged
from onlinectr.checks.noise.stretches import Stretch
from onlinectr.checks.noise.unlikely_rows import RowFlags
from onlinectr.logs.outputs.csv_tables import NoiseFile
from onlinectr.model.model import Model
from onlinectr.model.scorecard import Metrics, Tally
from onlinectr.model.source_rates import SourceRates
from onlinectr.model.steps import score, train
from onlinectr.support.routing import Routed, Status
from onlinectr.training.stages.stream import TrainingStream

log = logging.getLogger(__name__)

TOLERANCE = 0.001  # the share by which a second model may be worse on one of its two tests


def flagged_rows(
    stream: TrainingStream, findings: Findings, doing: str, file: NoiseFile | None = None
) -> Iterator[Flagged]:
    """Read the log again, and write out what was flagged."""
    for flagged in findings.replay(stream.again(doing, keep_cells=bool(file or findings.sources))):
        if file and flagged.rows.cells:
            at = np.flatnonzero(flagged.reasons)
            file.write(flagged.rows[at], [REASONS[reason] for reason in flagged.reasons[at]], flagged.probabilities[at])
        yield flagged


def without_noise(replay: Iterator[Flagged]) -> Iterator[Routed]:
    for flagged in replay:
        rows = dataclasses.replace(flagged.rows, cells=None)  # picking rows would copy these too
        yield Routed.of(rows).divert(flagged.reasons > 0, Status.SKIPPED)


def second_model(first: Model, findings: Findings, replay: Iterator[Flagged]) -> Model:
    """A model of the rows that weren't flagged, with a separate rate for each source."""
    second = Model(first.layout, first.schema, first.options)
    rates = SourceRates.of(first.schema, [(source.field, source.hash) for source in findings.sources])

    def with_rates_learned() -> Iterator[Flagged]:
        for flagged in replay:
            if rates:
                rates.learn(flagged.rows, np.empty(len(flagged.rows), np.float32))
            yield flagged

    for _ in train(second, without_noise(with_rates_learned())):
        pass
    second.source_rates = rates
    return second


class HoldoutTallies:
    """One model's metrics on the whole hold-out, on its rows outside the sources, and on those with no flag at all."""

    def __init__(self) -> None:
        self.whole, self.outside_sources, self.unflagged = Tally(), Tally(), Tally()

    def add(self, rows: Batch, probabilities: Array, genuine: Array, unlikely: Array) -> None:
        self.whole.add(probabilities, rows.labels, rows.weights)
        for tally, mask in (self.outside_sources, genuine), (self.unflagged, genuine & ~unlikely):
            tally.add(probabilities[mask], rows.labels[mask], rows.weights[mask])

    def metrics(self, base_rate: float) -> Metrics:
        subsets = {"outside_sources": self.outside_sources.metrics(base_rate), "auc_unflagged": self.unflagged.auc()}
        return self.whole.metrics(base_rate) | subsets


def compare(stream: TrainingStream, findings: Findings, first: Model, second: Model) -> tuple[Metrics, Metrics]:
    """Both models' hold-out metrics. The first model says which rows are unlikely."""
    rule = RowFlags(first.schema, findings.search.threshold)
    rule.state[:] = findings.search.rows.state
    of_first, of_second = HoldoutTallies(), HoldoutTallies()
    for step in score(first.predict, stream.held):
        rows, scores = step.rows, step.scores
        genuine = ~findings.index.mask(rows.hashes)
        unlikely = rule.flag(rows, scores)
        of_first.add(rows, scores.probabilities, genuine, unlikely)
        of_second.add(rows, second.predict(rows).probabilities, genuine, unlikely)
    return of_first.metrics(first.base_rate), of_second.metrics(first.base_rate)


def choose(first: Metrics, second: Metrics, dropped: int, keep: str | None) -> dict[str, Any]:
    """Which model is kept, and why. The second must win outside the sources or overall, and hardly lose the other."""
    models = {"first": first, "second": second}
    if keep:
        kept, why = keep, f"--keep {keep} said so"
    elif not dropped:
        kept, why = "first", "no row was flagged, so the two are the same"
    elif not first["outside_sources"]["clicks"]:
        kept, why = "first", "no held-out click lies outside the flagged sources, so there is nothing to judge by"
    else:
        outside = {name: metrics["outside_sources"]["logloss"] for name, metrics in models.items()}
        ratios = outside["second"] / outside["first"], second["logloss"] / first["logloss"]
        kept, other = ("second", "first") if min(ratios) < 1 and max(ratios) <= 1 + TOLERANCE else ("first", "second")
        why = f"its hold-out log loss is {models[kept]['logloss']:.5f}, against {models[other]['logloss']:.5f}"
        if outside["first"] != first["logloss"]:
            why += f"; outside the flagged sources it is {outside[kept]:.5f}, against {outside[other]:.5f}"
    return {"dropped": dropped, "kept": kept, "why": why} | models


def worth_learning(stream: TrainingStream, findings: Findings, outages: list[Stretch], kept: str) -> Iterator[Batch]:
    """The held-out rows, once they have been scored, less the outages among them."""
    seen = lost = 0
    for batch, _ in stream.held:
        dead = np.zeros(len(batch), bool)
        for outage in outages:
            dead[outage.within(seen)] = True
        seen += len(batch)
        lost += int(dead.sum())
        yield batch[~dead]
    if lost:
        log.warning(
            f"{lost:,} held-out rows lie in an outage of the click feed, and were not learned. They spoil the "
            "hold-out's metrics"
            + ("; --keep second may be the better choice" if kept == "first" and findings.flagged else "")
        )
