"""A second pass without the flagged rows, and the choice between the two models."""

import dataclasses
import logging
from collections.abc import Iterator
from typing import Any

import numpy as np

from onlinectr.batch import Batch
from onlinectr.checks.noise.findings import REASONS, Findings, Flagged
from onlinectr.checks.noise.unlikely_rows import RowFlags
from onlinectr.logs.outputs.csv_tables import NoiseFile
from onlinectr.model.model import Model
from onlinectr.model.scorecard import Metrics, Tally
from onlinectr.model.steps import score, train
from onlinectr.support.routing import Routed, Status
from onlinectr.training.stages.stream import TrainingStream

log = logging.getLogger(__name__)

TOLERANCE = 0.001  # the share by which a second model may be worse on the whole hold-out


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


def second_model(first: Model, replay: Iterator[Flagged]) -> Model:
    second = Model(first.layout, first.schema, first.options)
    for _ in train(second, without_noise(replay)):
        pass
    return second


def compare(stream: TrainingStream, findings: Findings, first: Model, second: Model) -> tuple[Metrics, Metrics]:
    """Both models on the whole hold-out, on its rows outside the sources, and on those that the first doesn't flag."""
    rule = RowFlags(first.schema, findings.search.threshold)
    rule.state[:] = findings.search.rows.state
    tallies = [(Tally(), Tally(), Tally()) for _ in range(2)]
    for _, rows, scores, _ in score(first.predict, stream.held):
        genuine = ~findings.index.mask(rows.hashes)
        masks = np.ones(len(rows), bool), genuine, genuine & ~rule.flag(rows, scores)
        for own, probabilities in zip(tallies, (scores.probabilities, second.predict(rows).probabilities), strict=True):
            for tally, mask in zip(own, masks, strict=True):
                tally.add(probabilities[mask], rows.labels[mask], rows.weights[mask])
    one, two = (
        whole.metrics(first.base_rate)
        | {"outside_sources": outside.metrics(first.base_rate), "auc_unflagged": unflagged.auc()}
        for whole, outside, unflagged in tallies
    )
    return one, two


def choose(first: Metrics, second: Metrics, dropped: int, keep: str | None) -> dict[str, Any]:
    """Which model is kept, and why."""
    one, two = first["outside_sources"]["logloss"], second["outside_sources"]["logloss"]
    if keep:
        kept, why = keep, f"--keep {keep} said so"
    elif not dropped:
        kept, why = "first", "no row was flagged, so the two are the same"
    elif not first["outside_sources"]["clicks"]:
        kept, why = "first", "no held-out click lies outside the flagged sources, so there is nothing to judge by"
    elif two < one and second["logloss"] > (1 + TOLERANCE) * first["logloss"]:
        kept = "first"
        why = (
            f"its log loss on the whole hold-out is {first['logloss']:.5f}, against {second['logloss']:.5f}. The "
            "second is better only outside the flagged sources; if those are bots, give --keep second"
        )
    else:
        kept = "second" if two < one else "first"
        why = (
            f"its log loss on held-out rows outside flagged sources is {min(one, two):.5f}, against {max(one, two):.5f}"
        )
    return {"dropped": dropped, "kept": kept, "why": why, "first": first, "second": second}


def worth_learning(stream: TrainingStream, findings: Findings, model: Model, kept: str) -> Iterator[Batch]:
    """The held-out rows, once they have been scored, less any outage and, for a second model, the sources' rows."""
    outages = findings.search.outages_in(routed.batch for routed in stream.held)
    seen = lost = 0
    for batch, _ in stream.held:
        dead = np.zeros(len(batch), bool)
        for outage in outages:
            dead[outage.within(seen)] = True
        seen, lost = seen + len(batch), lost + int(dead.sum())
        yield batch[~(dead | findings.index.mask(batch.hashes) if kept == "second" else dead)]
    if lost:
        log.warning(
            f"{lost:,} held-out rows lie in an outage of the click feed, and were not learned. They spoil the "
            "hold-out's metrics"
            + ("; --keep second may be the better choice" if kept == "first" and findings.flagged else "")
        )
