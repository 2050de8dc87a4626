"""A run's summary, for people or as JSON."""

import textwrap
from collections.abc import Iterator
from typing import Any

import orjson

from onlinectr.cli.terminal import figure, show, table

Summary = dict[str, Any]

FIGURES = {
    "logloss": "log loss",
    "ne": "NE",
    "auc": "AUC",
    "brier": "Brier",
    "ece": "ECE",
    "calibration": "calibration",
}
PARTS = {"progressive": "Progressive", "holdout": "Hold-out"}


def print_json(value: object) -> None:
    import sys

    sys.stdout.buffer.write(orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY) + b"\n")
    sys.stdout.buffer.flush()


def print_summary(summary: Summary, as_json: bool, saved: str | None = None) -> None:
    if as_json:
        return print_json(summary)
    sections = [columns, rows, *map(scores, PARTS), confusion, passes, noise, denoised]
    blocks = [list(section(summary)) for section in sections] + [list(closing(summary, saved))]
    return show([line for block in blocks if block for line in ("", *block)][1:])


def columns(summary: Summary) -> Iterator[str]:
    for role, names in summary.get("columns", {}).items():
        if isinstance(names, list) and len(names) > 30:
            names = [*names[:30], f"and {len(names) - 30} more"]
        if names:
            text = names if isinstance(names, str) else ", ".join(names)
            yield from textwrap.wrap(f"{role:<13}{text}", 100, subsequent_indent=" " * 13, break_on_hyphens=False)


def rows(summary: Summary) -> Iterator[str]:
    (_, read), *fates = summary["rows"].items()
    yield f"{read:,} rows read: " + ", ".join(
        f"{number:,} {fate.replace('_', ' ')}" for fate, number in fates if number
    )


def scores(part: str) -> Any:
    def section(summary: Summary) -> Iterator[str]:
        if not (whole := summary.get(part)):
            return
        day = f" {whole['day']}" if whole.get("day") else ""
        resumed = ", earlier runs included" * (part == "progressive" and whole["rows"] > summary["rows"]["trained"])
        yield f"{PARTS[part]}{day}: {whole['rows']:,} rows, {whole['clicks']:,.0f} clicks{resumed}"
        members = {name: member[part] for name, member in summary["learners"].items()}
        lines = {"constant": summary["constant"][part]} | members | ({"mix": whole} if len(members) > 1 else {})
        if "constant" in members:
            lines = {"training rate": summary["constant"][part]} | lines
        grid = [
            ["", *FIGURES.values()],
            *([f"  {name}", *(figure(own[key]) for key in FIGURES)] for name, own in lines.items()),
        ]
        if part == "progressive" and len(members) > 1:
            weights = [figure(summary["learners"].get(name, {}).get("weight"), ".2f") for name in lines]
            grid = [[*row, weight] for row, weight in zip(grid, ["weight", *weights], strict=True)]
        yield from table(grid)

    return section


def confusion(summary: Summary) -> Iterator[str]:
    if matrix := (holdout := summary.get("holdout") or {}).get("confusion"):
        yield f"At a threshold of {holdout['threshold']:g}: accuracy {figure(holdout['accuracy'])}"
        body = (
            [f"  {name}", *(f"{cell:,.0f}" for cell in row)]
            for name, row in zip(("no click", "click"), matrix, strict=True)
        )
        yield from table([["", "predicted no click", "predicted click"], *body])


def passes(summary: Summary) -> Iterator[str]:
    if run := summary.get("passes"):
        losses = ", ".join(f"{loss:.5f}" for loss in run["holdout_logloss"])
        yield f"Hold-out log loss after each pass: {losses}. Kept pass {run['kept']}."


def noise(summary: Summary) -> Iterator[str]:
    if not (found := summary.get("noise")):
        return
    reasons = found["reasons"]
    groups = "".join(
        f"; {reasons[key]:,} in {name}"
        for key, name in (("stretch", "stretches"), ("source", "sources"))
        if reasons.get(key)
    )
    yield (
        f"Noise: {found['flagged']:,} rows flagged ({reasons['row']:,} as unlikely, "
        f"where chance alone would give {found['expected_by_chance']:,.1f}{groups})"
    )
    for stretch in found["stretches"]:
        when = f" ({stretch['from']} to {stretch['to']})" if stretch["from"] else ""
        yield (
            f"  stretch: training rows {stretch['first_row']:,} to {stretch['last_row']:,}{when} "
            f"have {stretch['clicks']:,.0f} clicks, where {stretch['expected_clicks']:,.0f} were expected"
        )
    if sources := found["sources"]:
        counts = ("rows", "clicks", "expected_clicks")
        body = ([f"  {one['column']}", one["value"][:40], *(f"{one[key]:,.0f}" for key in counts)] for one in sources)
        yield from table([["  source", "", "rows", "clicks", "expected"], *body], left=2)
        if more := found["sources_found"] - len(sources):
            yield f"  and {more:,} more"


def denoised(summary: Summary) -> Iterator[str]:
    if not (found := summary.get("noise") or {}).get("second"):
        return
    yield f"Second pass: {found['dropped']:,} rows dropped. On the hold-out:"
    grid = [["", "log loss", "AUC", "log loss outside sources", "AUC on unflagged rows*"]]
    for name in ("first", "second"):
        own = found[name]
        values = own["logloss"], own["auc"], own["outside_sources"]["logloss"], own["auc_unflagged"]
        grid.append([f"  {name}", *map(figure, values)])
    yield from table(grid)
    yield "  * flattering: these rows were picked by their labels, which real traffic doesn't show in advance"
    yield f"Kept the {found['kept']} model: {found['why']}."


def closing(summary: Summary, saved: str | None) -> Iterator[str]:
    holdout = summary.get("holdout") or {}
    if holdout.get("chose"):
        yield f"The hold-out chose the model for {' and '.join(holdout['chose'])}, so its figures are a little optimistic."
    if saved and "learned" in holdout:
        lacks = "It lacks the held-out rows; --learn-holdout learns them after scoring."
        yield f"Saved {saved}. " + (
            "It learned the held-out rows after they were scored." if holdout["learned"] else lacks
        )
    elif saved:
        yield f"Saved {saved}."
    yield f"{summary['timing']['seconds']:.2f} s, {summary['timing']['rows_per_second']:,.0f} rows a second"
