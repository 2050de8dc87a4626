import sys

from onlinectr.cli.command import check_paths, command, model_option
from onlinectr.errors import UsageError
from onlinectr.options.commands import PREDICT
from onlinectr.options.declare import Given
from onlinectr.options.live import Watching


@command("predict", PREDICT)
@model_option
def predict(paths: tuple[str, ...], given: Given, model_path: str) -> None:
    """Write each row's click probability, as CSV."""
    check_paths(paths, given, model_path)
    if (watch := Watching.pick(given).watch) and given.get("cluster"):
        raise UsageError("--watch can't be used with --cluster, whose workers each get the model once")

    from onlinectr.cli.progress import progress_bar
    from onlinectr.runs import scoring
    from onlinectr.runs.watching import Watched
    from onlinectr.sources.logs import logs_at

    # A buffer of our own writes every byte, even where Python runs unbuffered.
    with progress_bar(not sys.stdout.isatty()) as tell, open(sys.stdout.fileno(), "wb", closefd=False) as out:
        watched = Watched(model_path)
        newest = watched.newest if watch else lambda: watched.model
        scoring.predict(newest, logs_at(paths), given, out, tell)
