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


def exposition(by_model: Mapping[str, Iterable[Metric]]) -> bytes:
    """Samples name their model, unless its name is empty, so that several services' files can share a folder.

    Undefined ones are left out.
    """
    families: dict[str, list[str]] = {}  # the format needs all of a metric's lines together
    for model, metrics in by_model.items():
        for name, text, values in metrics:
            kind = "histogram" if "_sum" in values else "counter" if name.endswith("_total") else "gauge"
            heading = [f"# HELP onlinectr_{name} {text}\n", f"# TYPE onlinectr_{name} {kind}\n"]
            lines = families.setdefault(name, heading)
            lines += [sample_line(name, model, key, value) for key, value in values.items() if value is not None]
    return "".join(line for lines in families.values() for line in lines).encode(errors="replace")


def sample_line(name: str, model: str, key: str, value: float) -> str:
    suffix, comma, own_labels = key.partition(",")
    labels = (label("model", model) if model else "") + comma + own_labels
    return f"onlinectr_{name}{suffix}{{{labels.removeprefix(',')}}} {value + 0}\n"
