"""A live run's metrics in Prometheus' text format, as node_exporter's textfile collector reads it."""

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


def metric(name: str, text: str, values: dict[str, float | None]) -> Iterator[str]:
    """`values` is by labels. An undefined one is left out."""
    yield f"# HELP onlinectr_{name} {text}"
    yield f"# TYPE onlinectr_{name} {'counter' if name.endswith('_total') else 'gauge'}"
    yield from (f"onlinectr_{name}{labels} {value + 0}" for labels, value in values.items() if value is not None)


def labelled(label: str, values: dict[str, Any]) -> dict[str, Any]:
    return {f'{{{label}="{name}"}}': value for name, value in values.items()}


def lines(summary: dict[str, Any]) -> Iterator[str]:
    statuses = {status: summary["rows"][status] for status in ("trained", "skipped", "rejected")}
    yield from metric("rows_total", "Rows read, by what became of them.", labelled("fate", statuses))
    yield from metric("clicks_total", "Clicks learned.", {"": summary["progressive"]["clicks"]})
    for name, text in METRICS.items():
        windows = {"all": summary["progressive"][name], "recent": summary["recent"][name]}
        yield from metric(name, text, labelled("window", windows))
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


def write(path: str, summary: dict[str, Any]) -> None:
    """Replace the file in one step, so that no scrape sees half of it."""
    with replacing(path) as draft:
        draft.write_text("".join(f"{line}\n" for line in lines(summary)))
