"""A live run's metrics in Prometheus' text format, as node_exporter's textfile collector reads it."""

import time
from collections.abc import Iterator
from typing import Any

from onlinectr.outputs.files import replacing

METRICS = {
    "logloss": "Log loss of the predictions made before learning.",
    "ne": "Log loss over that of a constant click rate.",
    "auc": "Area under the ROC curve.",
    "brier": "Mean squared error.",
    "ece": "Expected calibration error.",
    "calibration": "Predicted over observed clicks.",
}
OUTCOMES = ("matched", "late", "doubled", "orphan", "rejected")


Metric = tuple[str, str, dict[str, float | None]]  # a name, its help text, and its values by their labels


def metric(name: str, text: str, values: dict[str, float | None]) -> Iterator[Metric]:
    yield name, text, values


def labelled(label: str, values: dict[str, Any]) -> dict[str, Any]:
    return {f',{label}="{name}"': value for name, value in values.items()}


def metrics_of(summary: dict[str, Any]) -> Iterator[Metric]:
    statuses = {status: summary["rows"][status] for status in ("trained", "skipped", "rejected")}
    yield from metric("rows_total", "Rows read, by what became of them.", labelled("fate", statuses))
    yield from metric("clicks_total", "Clicks learned.", {"": summary["progressive"]["clicks"]})
    for name, text in METRICS.items():
        windows = {"all": summary["progressive"][name], "recent": summary["recent"][name]}
        yield from metric(name, text, labelled("window", windows))
    for kind in ("observed", "predicted"):
        windows = {window: rates[kind] for window, rates in summary["click_rates"].items()}
        yield from metric(
            f"{kind}_click_rate", f"The {kind} click rate of the rows learned.", labelled("window", windows)
        )
    yield from metric("flagged_rows_total", "Rows flagged as noise.", {"": summary["noise"]["flagged"]})
    change = {"": summary["noise"]["rate_change"]}
    yield from metric("click_rate_change", "Observed over expected clicks in a flagged stretch, or else 1.", change)
    if guard := summary.get("guard"):
        yield from metric("paused", "1 while the click feed looks dead.", {"": guard["paused"]})
        yield from metric("pauses_total", "Times that the click feed has looked dead.", {"": guard["pauses"]})
    if join := summary.get("join"):
        outcomes = labelled("outcome", {name: join[name] for name in OUTCOMES})
        yield from metric("joined_clicks", "Rows of the click log, by what became of them.", outcomes)
        yield from metric("waiting_impressions", "Impressions within their wait.", {"": join["waiting_impressions"]})
        yield from metric("join_paused", "1 while clicks don't match their impressions.", {"": join["paused"]})
    for event, text in {"row": "a row was last read", "checkpoint": "the model was last saved"}.items():
        yield from metric(f"last_{event}_timestamp_seconds", f"When {text}.", {"": summary["timing"][f"last_{event}"]})
    if (log_time := summary["timing"]["log_time"]) is not None:
        yield from metric("log_timestamp_seconds", "The log's own time at the last row read.", {"": log_time})
        yield from metric("lag_seconds", "How far that time is behind the clock.", {"": time.time() - log_time})


def lines(summary: dict[str, Any], model: str) -> Iterator[str]:
    """Every sample names its model, so that several services' files can share a folder. Undefined ones are left out."""
    model = model.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")
    for name, text, values in metrics_of(summary):
        yield f"# HELP onlinectr_{name} {text}"
        yield f"# TYPE onlinectr_{name} {'counter' if name.endswith('_total') else 'gauge'}"
        for labels, value in values.items():
            if value is not None:
                yield f'onlinectr_{name}{{model="{model}"{labels}}} {value + 0}'


def write(path: str, summary: dict[str, Any], model: str) -> None:
    """Replace the file in one step, so that no scrape sees half of it."""
    with replacing(path) as draft:
        draft.write_text("".join(f"{line}\n" for line in lines(summary, model)), "utf-8", "replace")
