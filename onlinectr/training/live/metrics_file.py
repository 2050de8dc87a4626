"""A live run's metrics in Prometheus' text format, as node_exporter's textfile collector reads it."""

import time
from collections.abc import Iterator
from typing import Any

from onlinectr.logs.outputs.files import replacing
from onlinectr.logs.outputs.prometheus import Metric, column_metrics, exposition, label, labelled

METRICS = {
    "logloss": "Log loss of the predictions made before learning.",
    "ne": "Log loss over that of a constant click rate.",
    "auc": "Area under the ROC curve.",
    "brier": "Mean squared error.",
    "ece": "Expected calibration error.",
    "calibration": "Predicted over observed clicks.",
}
SLICE_METRICS = {
    "rows": "Recent rows that have one of the column's busiest values.",
    "clicks": "Their clicks.",
    "expected_clicks": "Their predicted clicks.",
    "calibration": "Their predicted over observed clicks.",
    "logloss": "Their log loss.",
    "ne": "Their log loss over that of a constant click rate.",
}
OUTCOMES = ("matched", "late", "doubled", "orphan", "rejected")
CONVERSION_OUTCOMES = ("matched", "unmatched", "doubled", "rejected")


def metrics_of(summary: dict[str, Any]) -> Iterator[Metric]:
    statuses = {status: summary["rows"][status] for status in ("trained", "skipped", "rejected")}
    yield Metric("rows_total", "Rows read, by what became of them.", labelled("fate", statuses))
    yield Metric("clicks_total", "Clicks learned.", {"": summary["progressive"]["clicks"]})
    for name, text in METRICS.items():
        windows = {"all": summary["progressive"][name], "recent": summary["recent"][name]}
        yield Metric(name, text, labelled("window", windows))
    for kind in ("observed", "predicted"):
        windows = {window: rates[kind] for window, rates in summary["click_rates"].items()}
        yield Metric(f"{kind}_click_rate", f"The {kind} click rate of the rows learned.", labelled("window", windows))
    yield Metric("flagged_rows_total", "Rows flagged as noise.", {"": summary["noise"]["flagged"]})
    change = {"": summary["noise"]["rate_change"]}
    yield Metric("click_rate_change", "Observed over expected clicks in a flagged stretch, or else 1.", change)
    if guard := summary.get("guard"):
        yield Metric("paused", "1 while the click feed looks dead.", {"": guard["paused"]})
        yield Metric("pauses_total", "Times that the click feed has looked dead.", {"": guard["pauses"]})
    if join := summary.get("join"):
        outcomes = labelled("outcome", {name: join[name] for name in OUTCOMES})
        yield Metric("joined_clicks", "Rows of the click log, by what became of them.", outcomes)
        yield Metric("waiting_impressions", "Impressions within their wait.", {"": join["waiting_impressions"]})
        yield Metric("join_paused", "1 while clicks don't match their impressions.", {"": join["paused"]})
    yield from topic_metrics(summary.get("topics", {}) | summary.get("click_topics", {}))
    if conversions := summary.get("conversions"):
        outcomes = labelled("outcome", {name: conversions[name] for name in CONVERSION_OUTCOMES})
        yield Metric("joined_conversions", "Conversions, by what became of them.", outcomes)
        yield Metric("unfinished_rows", "Rows that may still convert.", {"": conversions["unfinished"]})
    for event, text in {"row": "a row was last read", "checkpoint": "the model was last saved"}.items():
        yield Metric(f"last_{event}_timestamp_seconds", f"When {text}.", {"": summary["timing"][f"last_{event}"]})
    if (log_time := summary["timing"]["log_time"]) is not None:
        yield Metric("log_timestamp_seconds", "The log's own time at the last row read.", {"": log_time})
        yield Metric("lag_seconds", "How far that time is behind the clock.", {"": time.time() - log_time})
    yield from column_metrics(summary["column_rates"])
    if "slices" in summary:
        yield from slice_metrics(summary["slices"])


def slice_metrics(by_column: dict[str, list[dict[str, Any]]]) -> Iterator[Metric]:
    slices = {
        label("column", column) + label("value", one["value"]): one
        for column, found in by_column.items()
        for one in found
        if one["value"] is not None
    }
    for name, text in SLICE_METRICS.items():
        yield Metric(f"slice_{name}", text, {labels: one[name] for labels, one in slices.items()})


def topic_metrics(topics: dict[str, Any]) -> Iterator[Metric]:
    if not topics:
        return
    lags = {
        label("topic", topic) + label("partition", partition): messages
        for topic, own in topics.items()
        for partition, messages in own["partition_lags"].items()
    }
    yield Metric("kafka_lag_messages", "Messages that have not been read yet.", lags)
    lost = labelled("topic", {topic: own["lost"] for topic, own in topics.items()})
    yield Metric("kafka_lost_messages_total", "Messages that expired before they were read.", lost)
    available = labelled("topic", {topic: own["available"] for topic, own in topics.items()})
    yield Metric("kafka_available", "1 while the brokers answer for every partition.", available)


def write(path: str, summary: dict[str, Any], model: str) -> None:
    """Replace the file in one step, so that no scrape sees half of it."""
    with replacing(path) as draft:
        draft.write_bytes(exposition({model: metrics_of(summary)}))
