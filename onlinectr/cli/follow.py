"""`fit --follow`: the rolling metrics."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator, Sequence

from onlinectr.analysis.report.summary_tables import METRICS, miscalibrated, slice_name
from onlinectr.cli.printing import Summary, print_summary
from onlinectr.cli.signals import stop_requests
from onlinectr.cli.terminal import print_json, say, show
from onlinectr.options.config import Config
from onlinectr.support.wording import metric_text, printable

REFRESH_SECONDS = 0.5
SLICES_SHOWN = 5  # of each column
ROLLING = ("logloss", "ne", "auc", "calibration")


def follow(paths: Sequence[str], config: Config, as_json: bool) -> None:
    on_terminal = sys.stderr.isatty() and not as_json
    if on_terminal and "status_every" not in config.explicit:
        config = config.updated(status_every=REFRESH_SECONDS)
    with stop_requests() as stopped:
        from onlinectr.cli.compile_ahead import compiling_ahead
        from onlinectr.training.live import service

        showing = display() if on_terminal else contextlib.nullcontext(print_json if as_json else print_line)
        with compiling_ahead(config), showing as on_progress:
            summary = service.follow(paths, config, stopped, on_progress)
        if summary is None:
            say("stopped before the columns were known; the next run reads the log from its start")
        else:
            print_summary(summary, as_json, config.saving.model)


def status(summary: Summary) -> list[str]:
    rows, guard, join = summary["rows"], summary.get("guard"), summary.get("join")
    counts = [f"{number:,} {status}" for status, number in rows.items() if number and status != "read"]
    counts += [f"{join['waiting_impressions']:,} waiting for clicks"] if join else []
    counts += [f"{topic['lag']:,} messages behind" for topic in summary.get("topics", {}).values() if topic["lag"]]
    conversions = summary.get("conversions")
    feed = "conversion" if conversions else "click"
    counts += [f"{conversions['unfinished']:,} unfinished"] if conversions else []
    counts += [f"PAUSED: the {feed} feed looks dead"] if guard and guard["paused"] else []
    counts += ["PAUSED: clicks don't match their impressions"] if join and join["paused"] else []
    lines = [f"{rows['read']:,} rows read: {', '.join(counts) or 'none yet'}"]
    for part, title in (("recent", "last"), ("progressive", "all")):
        metrics = ", ".join(f"{METRICS[key]} {metric_text(summary[part][key])}" for key in ROLLING)
        lines.append(f"{title} {summary[part]['rows']:,}: {metrics}")
    return lines + [slices_line(column, found) for column, found in summary.get("slices", {}).items() if found]


def slices_line(column: str, found: list[Summary]) -> str:
    def text(one: Summary) -> str:
        calibration, loss = metric_text(one["calibration"], ".2f"), metric_text(one["logloss"])
        return f"{slice_name(one)} {calibration}{'!' * miscalibrated(one)} ({loss})"

    busiest = sorted((one for one in found if one["value"] is not None), key=lambda one: -one["rows"])
    return printable(f"calibration (log loss) by {column}: {', '.join(map(text, busiest[:SLICES_SHOWN]))}")


def print_line(summary: Summary) -> None:
    show([f"{time.strftime('%Y-%m-%dT%H:%M:%S')} {'; '.join(status(summary))}"])


@contextlib.contextmanager
def display() -> Iterator[Callable[[Summary], None]]:
    from rich import console, live, text

    with live.Live(
        console=console.Console(stderr=True), auto_refresh=False, transient=True, redirect_stdout=False
    ) as area:
        yield lambda summary: area.update(text.Text("\n".join(status(summary))), refresh=True)
