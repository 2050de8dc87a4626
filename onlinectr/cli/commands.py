import contextlib
import sys

import click

from onlinectr.cli.parameters import check_paths, command, configured, json_option, model_option
from onlinectr.errors import UsageError
from onlinectr.options.config import EVAL, FIT, PREDICT
from onlinectr.options.declare import FILE, Given
from onlinectr.options.live import Following, Watching
from onlinectr.options.running import Reporting


@command("fit", FIT)
@click.option("--config", metavar="PATH", help="Take options from a TOML file, such as `tune` writes.")
@json_option
def fit(paths: tuple[str, ...], given: Given, config: str | None, as_json: bool) -> None:
    """Learn from logs, scoring each row before learning from it.

    The logs are read in order as one stream; none, or -, means standard input.
    """
    given = configured(config, given, FIT)
    check_paths(paths, given, config, given.get("clicks"))
    if Following.pick(given).follow:
        from onlinectr.cli.live import follow

        follow(paths, given, as_json)
        return

    from onlinectr.cli.progress import progress_bar
    from onlinectr.cli.summary import print_summary
    from onlinectr.runs import fit as fitting
    from onlinectr.sources.logs import logs_at

    with progress_bar() as tell:
        _, summary = fitting.fit(logs_at(paths), given, tell)
    print_summary(summary, as_json, given.get("model"))


@command("predict", PREDICT)
@model_option
def predict(paths: tuple[str, ...], given: Given, model_path: str) -> None:
    """Write each row's click probability, as CSV."""
    check_paths(paths, given, model_path)
    if (watch := Watching.pick(given).watch) and given.get("cluster"):
        raise UsageError("--watch can't be used with --cluster, whose workers each get the model once")

    from onlinectr.cli.progress import progress_bar
    from onlinectr.runs import score as scoring
    from onlinectr.runs.score import WatchedModel
    from onlinectr.sources.logs import logs_at

    # A buffer of our own writes every byte, even where Python runs unbuffered.
    with progress_bar(not sys.stdout.isatty()) as tell, open(sys.stdout.fileno(), "wb", closefd=False) as out:
        watched = WatchedModel(model_path)
        newest = watched.newest if watch else lambda: watched.model
        scoring.predict(newest, logs_at(paths), given, out, tell)


@command("eval", EVAL)
@model_option
@json_option
def evaluate(paths: tuple[str, ...], given: Given, model_path: str, as_json: bool) -> None:
    """Score a saved model on labelled logs."""
    check_paths(paths, given, model_path)
    Reporting.pick(given)  # a missing extra is named before a large model is loaded

    from onlinectr import store
    from onlinectr.cli.progress import progress_bar
    from onlinectr.cli.summary import print_summary
    from onlinectr.runs import score as scoring
    from onlinectr.sources.logs import logs_at

    with progress_bar() as tell:
        summary = scoring.evaluate(store.load(model_path), logs_at(paths), given, tell)
    print_summary(summary, as_json)


@click.command("export")
@model_option
@click.option("--out", type=FILE, metavar="PATH", help="Write here, not to standard output.")
def export(model_path: str, out: str | None) -> None:
    """Write a linear model's weights as JSON, to score in any language."""
    from onlinectr import store
    from onlinectr.inspection import export as exporting
    from onlinectr.outputs.files import check_apart, create

    check_apart([model_path], {"out": out})
    model = store.load(model_path)
    exporting.check(model)
    with contextlib.ExitStack() as files:
        file = create(out, files) if out else files.enter_context(open(sys.stdout.fileno(), "wb", closefd=False))
        exporting.export(model, file)
