"""The parts of a summary that several commands share."""

import time
from typing import Any

from onlinectr.model.model import Model
from onlinectr.model.scorecard import METRICS, Metrics, Scorecard, Tally, constant_loss
from onlinectr.model.steps import Summary
from onlinectr.schema import Schema


def constant_metrics(tally: Tally, rate: float) -> Metrics:
    """What always guessing the training rows' click rate scores on the tallied rows."""
    loss, observed = constant_loss(rate, tally.clicks, tally.weight), tally.rate
    if loss is None:
        return dict.fromkeys(METRICS)
    return {
        "logloss": loss,
        "ne": 1.0,
        "auc": 0.5 if 0 < observed < 1 else None,
        "brier": rate * (rate - 2 * observed) + observed,
        "ece": abs(rate - observed),
        "calibration": rate / observed if observed else None,
    }


def add_metrics(summary: Summary, part: str, card: Scorecard, base_rate: float) -> None:
    """Enter a scorecard as `part`, "progressive" or "holdout", for the model, its members and the constant."""
    summary[part], members = card.metrics(base_rate)
    for name, metrics in members.items():
        summary.setdefault("learners", {}).setdefault(name, {"progressive": None, "holdout": None})[part] = metrics
    summary.setdefault("constant", {})[part] = constant_metrics(card.whole, base_rate)


def add_shares(summary: Summary, model: Model) -> None:
    for name, share in model.ensemble.shares().items():
        summary["learners"][name]["weight"] = share
    for name, stride in model.ensemble.strides().items():
        summary["learners"][name]["stride"] = stride
    if model.ensemble.head:
        summary["found_crosses"] = [field.title for field in model.features.fields[model.features.stated :]]


def model_summary(model: Model) -> Summary:
    """The progressive metrics, the learners' shares and the columns."""
    summary: Summary = {"progressive": None, "holdout": None}
    add_metrics(summary, "progressive", model.progressive, model.base_rate)
    add_shares(summary, model)
    return summary | {"columns": columns(model.schema)}


def columns(schema: Schema) -> dict[str, Any]:
    """Each role's columns, as the log names them."""
    singles = {role: getattr(schema, role) for role in ("label", "time", "id", "weight", "impressions")}
    singles |= {"sample_rate": schema.rate_column} if schema.rate_column else {}
    singles |= {"time_of_day": schema.time_of_day} if schema.time_of_day else {}
    groups = {role: getattr(schema, role) for role in ("categorical", "numeric", "multi", "text", "ignored")}
    served = [f"{schema.title(name)}={value}" for name, value in schema.serve_as.items()]
    return (
        {role: name and schema.title(name) for role, name in singles.items()}
        | {role: [schema.title(name) for name in names] for role, names in groups.items()}
        | ({"serve_as": served} if served else {})
    )


def timing(began: float, rows: int) -> dict[str, float]:
    """`began` is from `time.perf_counter`."""
    seconds = time.perf_counter() - began
    return {"seconds": seconds, "rows_per_second": rows / seconds}
