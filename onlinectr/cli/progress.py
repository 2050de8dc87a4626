"""The progress bar, on a terminal only."""

import contextlib
import sys
import time
from collections.abc import Iterator

from onlinectr.model.steps import OnProgress, Progress

PATIENCE = 0.3  # seconds of work before the bar shows, so that it keeps out of the way of `predict | head`


@contextlib.contextmanager
def progress_bar(wanted: bool = True) -> Iterator[OnProgress]:
    if not (wanted and sys.stderr.isatty()):
        yield lambda _: None
        return
    from rich import console, progress

    parts = "{task.description}", progress.BarColumn(20), progress.TimeRemainingColumn(), "{task.fields[metrics]}"
    bar = progress.Progress(*parts, console=console.Console(stderr=True), transient=True, redirect_stdout=False)
    task = bar.add_task("", total=None)
    doing, began, due = "", 0.0, 0.0

    def tell(now: Progress) -> None:
        nonlocal doing, began, due
        if now.doing != doing:
            sizes = [log.size for log in now.logs]
            total = None if None in sizes else sum(filter(None, sizes))
            bar.reset(task, total=total, description=now.doing, metrics="")
            doing, began = now.doing, time.monotonic()
            due = began + PATIENCE
        if (moment := time.monotonic()) > due:
            due = moment + 0.1
            metrics = f"{now.rows:,} rows, {now.rows / (moment - began):,.0f}/s"
            if now.tally and (weight := now.tally.weight):
                metrics += f", log loss {now.tally.loss / weight:.4f}"
            bar.update(task, completed=sum(log.consumed for log in now.logs), metrics=metrics)
            bar.start()

    try:
        yield tell
    finally:
        bar.live.stop()
