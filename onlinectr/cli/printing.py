"""A run's summary, for people or as JSON."""

import textwrap
from collections.abc import Iterator
from typing import Any

from onlinectr.analysis.report import comparison_tables as comparing
from onlinectr.analysis.report import summary_tables as tables
from onlinectr.analysis.report.comparison_tables import DAYS_SHOWN
from onlinectr.cli.terminal import print_json, show_blocks, table
from onlinectr.support.wording import counted, metric_text, printable

Summary = dict[str, Any]

SLICES_SHOWN = 20


def print_summary(summary: Summary, as_json: bool, saved: str | None = None) -> None:
    if as_json:
        return print_json(summary)
    return show_blocks(
        columns(summary),
        rows(summary),
        conversions(summary),
        *(scores(summary, part) for part in tables.PARTS),
        *(section(summary) for section in (confusion, backtest, baseline, slices, passes, noise, denoised)),
        closing(summary, saved),
    )


def columns(summary: Summary) -> Iterator[str]:
    for role, names in (summary.get("columns", {}) | {"crosses": summary.get("found_crosses")}).items():
        if isinstance(names, list) and len(names) > 30:
            names = [*names[:30], f"and {len(names) - 30} more"]
        if names:
            yield from labelled(role, tables.option_text(names))


def labelled(label: str, text: str) -> Iterator[str]:
    yield from textwrap.wrap(f"{label:<13}{printable(text)}", 100, subsequent_indent=" " * 13, break_on_hyphens=False)


def wrapped(text: str) -> list[str]:
    return textwrap.wrap(printable(text), 110, break_on_hyphens=False)


def rows(summary: Summary) -> Iterator[str]:
    yield tables.rows_read(summary)
    if (guard := summary.get("guard")) and guard["pauses"]:
        still = "; still paused" * guard["paused"]
        feed = "conversion" if "conversions" in summary else "click"
        counts = f"{counted(guard['pauses'], 'pause')}, {counted(guard['skipped'], 'row')} skipped"
        yield f"Dead {feed} feed: {counts}{still}"
    if join := summary.get("join"):
        statuses = ("matched", "late", "doubled", "orphan", "rejected")
        waiting = [counted(number, noun) for noun in ("impression", "click") if (number := join[f"waiting_{noun}s"])]
        yield (
            f"Joined {counted(join['clicks'], 'click')}: "
            + ", ".join(f"{join[status]:,} {status}" for status in statuses if join[status] or status == "matched")
            + f"; {' and '.join(waiting)} still waiting" * bool(waiting)
            + f"; {join['skipped']:,} impressions skipped while clicks didn't match" * bool(join["skipped"])
        )


def conversions(summary: Summary) -> Iterator[str]:
    if found := summary.get("conversions"):
        yield tables.conversions_title(found)
        yield from table(tables.arrivals(found))
        for note in tables.conversion_notes(found):
            yield from wrapped(note)


def scores(summary: Summary, part: str) -> Iterator[str]:
    if summary.get(part):
        yield tables.scores_title(summary, part)
        yield from table(tables.scores(summary, part))
        yield from filter(None, [comparing.ranking(summary, part)])
        yield from wrapped(tables.unfinished_note(summary[part]))
        yield from wrapped(tables.sampling_note(summary) if part == "progressive" else "")


def backtest(summary: Summary) -> Iterator[str]:
    if days := summary.get("backtest"):
        last = f", the last {DAYS_SHOWN} of {len(days):,} days" * (len(days) > DAYS_SHOWN)
        yield f"Backtest{last}, each day scored by the model frozen at its start:"
        yield from table(comparing.backtest(days[-DAYS_SHOWN:]))
        yield from filter(None, [comparing.spread(days)])


def baseline(summary: Summary) -> Iterator[str]:
    if compared := summary.get("baseline"):
        yield comparing.title(summary)
        yield from table(comparing.scores(compared))
        for sentence in (comparing.verdict(summary), *comparing.notes(summary)):
            yield from wrapped(sentence)


def confusion(summary: Summary) -> Iterator[str]:
    if matrix := (holdout := summary.get("holdout") or {}).get("confusion"):
        yield f"At a threshold of {holdout['threshold']:g}: accuracy {metric_text(holdout['accuracy'])}"
        rows = zip(("no click", "click"), matrix, strict=True)
        body = ([name, *(f"{cell:,.0f}" for cell in row)] for name, row in rows)
        yield from table([["", "predicted no click", "predicted click"], *body])


def slices(summary: Summary) -> Iterator[str]:
    if not (by := summary.get("slices")):
        return
    for column, found in by.items():
        if "recent" in summary:
            yield f"Recent rows by {column}, for its busiest values:"
        else:
            yield f"{tables.PARTS[tables.judged(summary)]} by {column}, {tables.slice_order(found)}:"
        yield from table(tables.slices(summary, found, SLICES_SHOWN))
        yield ""
    yield from tables.slice_notes(by, SLICES_SHOWN)


def passes(summary: Summary) -> Iterator[str]:
    if run := summary.get("passes"):
        losses = ", ".join(f"{loss:.5f}" for loss in run["holdout_logloss"])
        yield f"Hold-out log loss after each pass: {losses}. Kept pass {run['kept']}."


def noise(summary: Summary) -> Iterator[str]:
    if found := summary.get("noise"):
        yield f"Noise: {tables.flagged(found)}"
        if found["stretches"]:
            yield from table(tables.stretches(found), left=2)
        if found["sources"]:
            yield from table(tables.sources(found), left=2)


def denoised(summary: Summary) -> Iterator[str]:
    if (found := summary.get("noise") or {}).get("second"):
        yield f"Second pass: {found['dropped']:,} rows dropped. On the hold-out:"
        yield from table(tables.denoised(found))
        yield from tables.denoised_notes(found)


def closing(summary: Summary, saved: str | None) -> Iterator[str]:
    yield from wrapped(summary.get("disagreement", ""))
    if caveat := tables.caveat(summary):
        yield caveat
    holdout = summary.get("holdout") or {}
    if saved and holdout.get("learned"):
        yield f"Saved {saved}. It learned the held-out rows after they were scored."
    elif saved and holdout:
        yield f"Saved {saved}. It lacks the held-out rows; --learn-holdout learns them after scoring."
    elif saved:
        yield f"Saved {saved}."
    yield f"{summary['timing']['seconds']:.2f} s, {counted(summary['timing']['rows_per_second'], 'row')} a second"
