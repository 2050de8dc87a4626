"""A summary's tables and sentences as text, for the terminal and the page alike. A table's first row is its heading."""

from typing import Any

from onlinectr.support.wording import counted, duration, metric_text, percentage, shortened

Entry = dict[str, Any]
Table = list[list[str]]

METRICS = {
    "logloss": "log loss",
    "ne": "NE",
    "auc": "AUC",
    "brier": "Brier",
    "ece": "ECE",
    "calibration": "calibration",
}
PARTS = {"progressive": "Progressive", "holdout": "Hold-out"}
COST = "cost: the share of the log loss that is lost because the slice is predicted too high or too low"
COMPARED = "vs baseline: how much higher (+) or lower (-) the model's log loss is than the baseline's"
MARKED = "! the calibration's interval excludes 1, which happens by chance for up to one slice in twenty"
PARTIAL = "* this value's earlier rows may be counted under all others: the column has too many values to track"


def option_text(value: object, comma: str = ", ") -> str:
    """An option's value as text, which is empty for a flag."""
    return comma.join(map(str, value)) if isinstance(value, list | tuple) else "" if value is True else str(value)


def judged(summary: Entry) -> str:
    """The part of a summary by which a model is judged."""
    return "holdout" if summary.get("holdout") else "progressive"


def rows_read(summary: Entry) -> str:
    (_, read), *statuses = summary["rows"].items()
    return f"{counted(read, 'row')} read{': ' * bool(read)}" + ", ".join(
        f"{number:,} {status.replace('_', ' ')}" for status, number in statuses if number
    )


def scores_title(summary: Entry, part: str) -> str:
    whole = summary[part]
    day = f" {whole['day']}" if whole.get("day") else ""
    resumed = ", earlier runs included" * (part == "progressive" and whole["rows"] > summary["rows"]["trained"])
    outcome = "conversion" if "conversions" in summary or "unfinished" in whole else "click"
    finished = " whose wait is over" * (part == "progressive" and outcome == "conversion" and "unfinished" not in whole)
    return (
        f"{PARTS[part]}{day}: {counted(whole['rows'], 'row')}{finished}, {counted(whole['clicks'], outcome)}{resumed}"
    )


def unfinished_note(metrics: Entry) -> str:
    if not metrics.get("unfinished"):
        return ""
    return (
        f"These are estimates: the wait of {counted(metrics['unfinished'], 'row')} isn't over, "
        "so each counts only by the share of conversions that has had time to arrive."
    )


def conversions_title(found: Entry) -> str:
    kinds = ("matched", "unmatched", "doubled", "rejected")
    counts = ", ".join(f"{found[kind]:,} {kind}" for kind in kinds if found[kind] or kind == "matched")
    return f"Conversions within {duration(found['wait'])}: {counts}; {counted(found['unfinished'], 'row')} unfinished"


def arrivals(found: Entry) -> Table:
    return [
        ["by age", *(duration(one["age"]) for one in found["arrived"])],
        ["arrived", *(f"{one['share']:.0%}" for one in found["arrived"])],
    ]


def conversion_notes(found: Entry) -> list[str]:
    notes = [f"The delay differs by {found['delay_by']}."] if found["delay_by"] else []
    if found["observed_age"] < found["wait"]:
        notes.append(
            f"No conversion has been followed for over {duration(found['observed_age'])}, so the later share "
            "is a guess, and the probabilities are as uncertain. Give a longer log, or a shorter --wait."
        )
    return notes


def scores(summary: Entry, part: str) -> Table:
    members = {name: member[part] for name, member in summary["learners"].items()}
    constant = {"training rate" if "constant" in members else "constant": summary["constant"][part]}
    if len(members) > 1:
        lines = {"model": summary[part]} | members | constant
    elif "found_crosses" in summary:  # the one learner is not alone, but under the head
        lines = {"model": summary[part]} | constant
    else:
        lines = members | constant
    table = [["", *METRICS.values()]]
    table += ([name, *(metric_text(own[key]) for key in METRICS)] for name, own in lines.items())
    if part == "progressive" and len(members) > 1:
        weights = [metric_text(summary["learners"].get(name, {}).get("weight"), ".2f") for name in lines]
        table = [[*row, weight] for row, weight in zip(table, ["weight", *weights], strict=True)]
    return table


def sampling_note(summary: Entry) -> str:
    sentences = []
    for name, own in summary["learners"].items():
        if "stride" in own:
            sentences.append(f"{name} adds too little in this log, so it now learns from one row in {own['stride']}.")
        if own["progressive"] and own["progressive"]["rows"] < summary["progressive"]["rows"]:
            rows = counted(own["progressive"]["rows"], "row")
            sentences.append(f"The progressive metrics of {name} are estimates, from {rows}.")
    return " ".join(sentences)


def value_name(value: str) -> str:
    return shortened(value) or "(missing)"


def slice_name(one: Entry) -> str:
    return " & ".join(map(value_name, one.get("values", [one["value"]])))


def miscalibrated(one: Entry) -> bool:
    """Whether a slice's interval excludes 1."""
    low, high = one["calibration_interval"] or (0, None)
    return low > 1 or (high is not None and high < 1)


def relative(baseline: Entry) -> tuple[str, str]:
    """The difference in log loss and its interval, as shares of the baseline's log loss."""
    if baseline["difference"] is None:
        return "-", "-"
    change, low, high = (f"{own / baseline['logloss']:+.2%}" for own in (baseline["difference"], *baseline["interval"]))
    return change, f"{low} to {high}"


def by_time(found: list[Entry]) -> bool:
    return any("by_time" in one for one in found)


def slice_order(found: list[Entry]) -> str:
    return "in time order" if by_time(found) else "costliest first"


def shown_slices(found: list[Entry], most: int) -> list[Entry]:
    """Slices by time are all shown."""
    return [one for one in found if one["value"] is not None][: None if by_time(found) else most]


def slices(summary: Entry, found: list[Entry], most: int) -> Table:
    """A column's first slices, and a line for the rows of all others."""
    table = [["value", "rows", "clicks", "expected", "NE", "calibration", "95% interval", "cost", ""]]
    table[0][-1:-1] = ["vs baseline", "95% interval", "verdict"] * ("baseline" in summary)
    loss = summary["recent" if "recent" in summary else judged(summary)]["logloss"] or 1
    listed = shown_slices(found, most)
    for one in listed:
        low, high = one["calibration_interval"] or (None, None)
        interval = f"{low:.2f} to {high:.2f}" if high else f"over {low:.2f}" if low else "-"
        metrics = metric_text(one["ne"], ".3f"), metric_text(one["calibration"], ".2f"), interval
        compared = (*relative(one["baseline"]), one["baseline"]["verdict"] or "-") if "baseline" in one else ()
        cost = percentage(one["cost"] / loss, 3), *compared, "!" * miscalibrated(one)
        table.append([slice_name(one) + " *" * one["partial"], *counts([one]), *metrics, *cost])
    if others := found[len(listed) :]:
        table.append(["(all others)", *counts(others), *[""] * (len(table[0]) - 4)])
    return table


def slice_notes(columns: dict[str, list[Entry]], most: int) -> list[str]:
    shown = [one for found in columns.values() for one in shown_slices(found, most)]
    notes = [COST] + [COMPARED] * any("baseline" in one for one in shown)
    return notes + [MARKED] * any(map(miscalibrated, shown)) + [PARTIAL] * any(one["partial"] for one in shown)


def counts(groups: list[Entry]) -> list[str]:
    """The cells for rows, clicks and expected clicks. A small weighted count keeps its fraction."""
    rows, clicks, expected = (sum(group[key] for group in groups) for key in ("rows", "clicks", "expected_clicks"))
    return [f"{rows:,}", f"{clicks:.3g}" if clicks < 100 else f"{clicks:,.0f}", f"{expected:,.1f}"]


def flagged(noise: Entry) -> str:
    reasons = noise["reasons"]
    groups = (("stretch", "stretches"), ("source", "sources"))
    return (
        f"{counted(noise['flagged'], 'row')} flagged ({reasons['row']:,} as unlikely, "
        f"where chance alone would give {noise['expected_by_chance']:,.1f}"
        + "".join(f"; {reasons[key]:,} in {name}" for key, name in groups if reasons.get(key))
        + ")"
    )


def stretches(noise: Entry) -> Table:
    def span(one: Entry) -> list[str]:
        times = f"{one['from']} to {one['to']}".replace("T", " ") if one["from"] else ""
        return [f"training rows {one['first_row']:,} to {one['last_row']:,}", times]

    heading = ["stretch", "", "rows", "clicks", "expected"]
    return [heading, *([*span(one), *counts([one])] for one in noise["stretches"])]


def sources(noise: Entry) -> Table:
    body = [[one["column"], value_name(one["value"]), *counts([one])] for one in noise["sources"]]
    if more := noise["sources_found"] - len(body):
        body.append([f"and {more:,} more", *[""] * 4])
    return [["source", "", "rows", "clicks", "expected"], *body]


def denoised(noise: Entry) -> Table:
    table = [["", "log loss", "AUC", "log loss outside sources", "AUC on unflagged rows*"]]
    for name in ("first", "second"):
        own = noise[name]
        values = own["logloss"], own["auc"], own["outside_sources"]["logloss"], own["auc_unflagged"]
        table.append([name, *map(metric_text, values)])
    return table


def denoised_notes(noise: Entry) -> list[str]:
    return [
        "* optimistic: these rows were picked by their labels, which real traffic doesn't show in advance",
        f"Kept the {noise['kept']} model: {noise['why']}.",
    ]


def caveat(summary: Entry) -> str:
    chose = " and ".join((summary.get("holdout") or {}).get("chose", ()))
    return chose and f"The hold-out was used to select the model for {chose}, so its metrics are a little optimistic."
