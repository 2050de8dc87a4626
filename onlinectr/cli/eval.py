from onlinectr.cli.command import check_paths, command, json_option, model_option
from onlinectr.options.commands import EVAL
from onlinectr.options.declare import Given
from onlinectr.options.reporting import Reporting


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
    from onlinectr.runs import scoring
    from onlinectr.sources.logs import logs_at

    with progress_bar() as tell:
        summary = scoring.evaluate(store.load(model_path), logs_at(paths), given, tell)
    print_summary(summary, as_json)
