"""Prometheus' text format."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

COLUMN_RATES = {
    "missing": "The share of recent rows that have no value in the column.",
    "unseen": "The share of recent rows with a value in the column that the model had never learned.",
}


class Metric(NamedTuple):
    name: str
    help: str
    values: Mapping[str, float | None]  # by their labels, each after a comma. A histogram's begin with a suffix.


def label(name: str, value: object) -> str:
    text = str(value).replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")
    return f',{name}="{text}"'


def labelled(name: str, values: Mapping[Any, Any]) -> dict[str, Any]:
    return {label(name, key): value for key, value in values.items()}


def column_metrics(rates: Mapping[str, Mapping[str, float]]) -> Iterator[Metric]:
    for kind, text in COLUMN_RATES.items():
        yield Metric(f"column_{kind}_rate", text, labelled("column", {name: own[kind] for name, own in rates.items()}))


def exposition(metrics: Iterable[Metric], model: str) -> bytes:
    """Every sample names its model, so that several services' files can share a folder. Undefined ones are left out."""
    lines = []
    for name, text, values in metrics:
        kind = "histogram" if "_sum" in values else "counter" if name.endswith("_total") else "gauge"
        lines += [f"# HELP onlinectr_{name} {text}\n", f"# TYPE onlinectr_{name} {kind}\n"]
        for key, value in values.items():
            suffix, comma, labels = key.partition(",")
            if value is not None:
                lines.append(f"onlinectr_{name}{suffix}{{{label('model', model)[1:]}{comma}{labels}}} {value + 0}\n")
    return "".join(lines).encode(errors="replace")
