"""The commands `fit`, `predict`, `eval` and `export`. Each imports its work only when it runs, to keep --help quick."""

import contextlib
import os
import sys

import click

from onlinectr.cli.parameters import check_paths, command, json_option, model_option
from onlinectr.cli.terminal import standard_output
from onlinectr.errors import UsageError
from onlinectr.options.config import EVAL, FIT, PREDICT, Config
from onlinectr.options.declare import FILE


@command(
    "fit",
    FIT,
    "fit train.csv.gz --holdout-day 10 --model ctr.model",
    "fit train.csv.gz --learner all --report report.html",
    "fit --follow clicks.log --model live.model",
)
@click.option(
    "--config", "config_path", type=FILE, metavar="PATH", help="Take options from a TOML file, such as `tune` writes."
)
@json_option
def fit(paths: tuple[str, ...], config: Config, config_path: str | None, as_json: bool) -> None:
    """Learn from logs, scoring each row before learning from it.

    The logs are read in order as one stream; none, or -, means standard input.
    """
    check_paths(paths, config, config_path, config.joining.outcome_log)
    if config.following.follow:
        from onlinectr.cli.follow import follow

        follow(paths, config, as_json)
        return

    from onlinectr.cli.compile_ahead import compiling_ahead
    from onlinectr.cli.printing import print_summary
    from onlinectr.cli.progress import progress_bar
    from onlinectr.logs.sources.logs import logs_at
    from onlinectr.training.runs import fit as fitting

    with compiling_ahead(config), progress_bar() as on_progress:
        summary = fitting.fit(logs_at(paths, config.own_paths(config_path)), config, on_progress).summary
    print_summary(summary, as_json, config.saving.model)


@command("predict", PREDICT, "predict --model ctr.model test.csv.gz > submission.csv")
@model_option
def predict(paths: tuple[str, ...], config: Config, model_path: str) -> None:
    """Write each row's click probability, as CSV."""
    check_paths(paths, config, model_path)

    from onlinectr.cli.progress import progress_bar
    from onlinectr.logs.sources.logs import logs_at
    from onlinectr.training.runs import score as scoring

    with progress_bar(not sys.stdout.isatty()) as on_progress, standard_output() as out:
        scoring.predict(model_path, logs_at(paths, config.own_paths(model_path)), config, out, on_progress)


@command("eval", EVAL, "eval --model ctr.model today.csv --by site_id")
@model_option
@json_option
def evaluate(paths: tuple[str, ...], config: Config, model_path: str, as_json: bool) -> None:
    """Score a saved model on labelled logs."""
    check_paths(paths, config, model_path, config.scoring.against, config.joining.outcome_log)

    from onlinectr.cli.printing import print_summary
    from onlinectr.cli.progress import progress_bar
    from onlinectr.logs.sources.logs import logs_at
    from onlinectr.model import store
    from onlinectr.training.runs import score as scoring

    with progress_bar() as on_progress:
        logs = logs_at(paths, config.own_paths(model_path))
        checkpoint = store.load_checkpoint(model_path)
        summary = scoring.evaluate(checkpoint.model, checkpoint.components, logs, config, on_progress)
    print_summary(summary, as_json)


@click.command("export")
@model_option
@click.option("--out", type=FILE, metavar="PATH", help="Write here, not to standard output.")
@click.option(
    "--format", type=click.Choice(["json", "onnx"]), help="By default onnx if --out ends in .onnx, and else json."
)
def export(model_path: str, out: str | None, format: str | None) -> None:
    """Write a model as an ONNX graph or as JSON, to score in any language."""
    from onlinectr.logs.outputs.files import check_paths, create
    from onlinectr.model import store
    from onlinectr.model.export.exporting import check_export, format_for, write_export

    check_paths([model_path], {"out": out})
    format = format_for(out, format)
    if format == "onnx" and not out and os.isatty(1):
        raise UsageError("an ONNX file is not text; name it with --out")
    checkpoint = store.load_checkpoint(model_path)
    check_export(checkpoint.model, format)
    with contextlib.ExitStack() as files:
        file = create(out, files) if out else files.enter_context(standard_output())
        write_export(checkpoint.model, checkpoint.id, format, file)
