"""The tables and sentences of `--baseline`, `--group` and `--backtest`, for the terminal and the page alike."""

import statistics

from onlinectr.analysis.report.summary_tables import METRICS, Entry, Table, judged, relative
from onlinectr.support.wording import counted, metric_text, shortened

DAYS_SHOWN = 40  # in a terminal or a notebook
RANKING = {"gauc": "group AUC", "mrr": "MRR"}


def title(summary: Entry) -> str:
    baseline = summary["baseline"]
    rows = counted(baseline["rows"], "held-out row" if judged(summary) == "holdout" else "progressive row")
    missing = f"; {baseline['missing']:,} more have no baseline" * bool(baseline["missing"])
    return f"Against {baseline['name']}: {rows}{missing}"


def scores(baseline: Entry) -> Table:
    columns = METRICS | (RANKING if "gauc" in baseline else {})
    lines = (shortened(baseline["name"]), baseline), ("this model", baseline["model"])
    return [["", *columns.values()], *([name, *(metric_text(own[key]) for key in columns)] for name, own in lines)]


def verdict(summary: Entry) -> str:
    baseline, name = summary["baseline"], summary["baseline"]["name"]
    if baseline["difference"] is None:
        return f"The model can't be compared with {name}, which has no prediction for these rows."
    if not any(baseline["interval"]):
        return f"The model has the same log loss as {name}."
    subject = "The model" if judged(summary) == "holdout" else "While it keeps learning, the model"
    relation = {"better": "better", "worse": "worse", "unclear": "not clearly better or worse"}[baseline["verdict"]]
    shares = (own / baseline["logloss"] for own in (baseline["difference"], *sorted(baseline["interval"], key=abs)))
    change, near, far = (f"{abs(share):.2%} {'lower' if share < 0 else 'higher'}" for share in shares)
    return f"{subject} is {relation} than {name}: its log loss is {change} (95% interval: {near} to {far})."


def notes(summary: Entry) -> list[str]:
    baseline = summary["baseline"]
    if baseline["difference"] is None:
        return []
    (low, high), clusters = baseline["interval"], baseline["clusters"]
    of = "whole hours" if clusters["of"] == "hours" else "adjacent rows, so it says nothing of other hours"
    lines = [
        f"Difference in log loss: {baseline['difference']:+.5f}, from {low:+.5f} to {high:+.5f}. "
        f"The interval is from {counted(clusters['count'], 'cluster')} of {of}."
    ]
    if "serve_as" in baseline:
        lines.append(serve_as_note(baseline))
    if judged(summary) == "progressive":
        lines.append("A saved model may do worse than this. --holdout-day and --backtest compare it frozen.")
    return lines


def serve_as_note(baseline: Entry) -> str:
    name, columns = baseline["name"], " and ".join(baseline["serve_as"]["columns"])
    adjusted = baseline["serve_as"]["adjusted"]
    if adjusted > baseline["rows"] / 2:
        note = f"{name} lacks the effect of {columns}, so it was given the model's, and recalibrated."
    else:
        note = f"{name} has the effect of {columns}; it was adjusted on only {counted(adjusted, 'row')}."
    return note + f" Both rank requests without {columns}." * ("gauc" in baseline)


def ranking(summary: Entry, part: str) -> str:
    whole = summary[part]
    if "gauc" not in whole:
        return ""
    if whole["gauc"] is None:
        return "No request has both a click and a non-click. For --group, a request's rows must be adjacent."
    return "Within requests: " + ", ".join(
        f"{name} {whole[key]:.4f} over {counted(whole['groups'][key], 'request')}" for key, name in RANKING.items()
    )


def backtest(days: list[Entry]) -> Table:
    columns = {key: METRICS[key] for key in ("logloss", "ne", "auc", "calibration")}
    columns |= RANKING if "gauc" in days[0] else {}
    table = [["day", "rows", "clicks", *columns.values(), *["vs baseline", "95% interval"] * ("baseline" in days[0])]]
    for day in days:
        metrics = (metric_text(day[key]) for key in columns)
        compared = relative(day["baseline"]) if "baseline" in day else ()
        table.append([day["day"], f"{day['rows']:,}", f"{day['clicks']:,.0f}", *metrics, *compared])
    return table


def spread(days: list[Entry]) -> str:
    values = sorted(day["ne"] for day in days if day["ne"] is not None)
    if len(values) < 2:
        return ""
    median = statistics.median(values)
    text = f"Over {len(values):,} days, NE runs from {values[0]:.4f} to {values[-1]:.4f}, median {median:.4f}."
    compared = [day["baseline"] for day in days if "baseline" in day]
    differences = [one["difference"] for one in compared if one["difference"] is not None]
    if differences:
        text += f" Log loss is below the baseline's on {sum(own < 0 for own in differences):,} of {len(differences):,}."
    return text
