"""The progress bar, on a terminal only."""

import contextlib
import sys
import time
from collections.abc import Iterator

from onlinectr.training import Progress, Tell


@contextlib.contextmanager
def progress_bar(wanted: bool = True) -> Iterator[Tell]:
    if not (wanted and sys.stderr.isatty()):
        yield lambda _: None
        return
    from rich import console, progress

    parts = "{task.description}", progress.BarColumn(20), progress.TimeRemainingColumn(), "{task.fields[figures]}"
    with progress.Progress(*parts, console=console.Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("starting", total=None, figures="")
        doing, began, shown = "", 0.0, 0.0

        def tell(now: Progress) -> None:
            nonlocal doing, began, shown
            if now.doing != doing:
                sizes = [log.size for log in now.logs]
                bar.reset(task, total=None if None in sizes else sum(filter(None, sizes)), description=now.doing)
                doing, began = now.doing, time.monotonic()
            if (moment := time.monotonic()) > max(shown, began) + 0.1:
                shown = moment
                figures = f"{now.rows:,} rows, {now.rows / (moment - began):,.0f}/s"
                if now.tally and (weight := now.tally.weight):
                    figures += f", log loss {now.tally.loss / weight:.4f}"
                bar.update(task, completed=sum(log.consumed for log in now.logs), figures=figures)

        yield tell
