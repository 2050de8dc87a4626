"""The command `tune`."""

import shlex
from collections.abc import Iterator
from typing import Any

from onlinectr.cli.parameters import check_paths, command, json_option
from onlinectr.cli.terminal import print_json, show_blocks, table
from onlinectr.options.config import TUNE, Config
from onlinectr.options.declare import flag
from onlinectr.support.wording import metric_text

PARTS = ("progressive", "holdout")


@command("tune", TUNE, "tune train.csv --holdout-day 10 --out best.toml")
@json_option
def tune(paths: tuple[str, ...], config: Config, as_json: bool) -> None:
    """Try many settings and likely crosses side by side, in one read of the logs.

    The model that `fit` would train with the same options runs too, so the winner is no worse than that.
    """
    check_paths(paths, config)

    from onlinectr.analysis.report.summary_tables import rows_read
    from onlinectr.cli.printing import closing
    from onlinectr.cli.progress import progress_bar
    from onlinectr.logs.sources.logs import logs_at
    from onlinectr.training.tuning import tuner as tuning

    with progress_bar() as on_progress:
        summary = tuning.tune(logs_at(paths, config.own_paths()), config, on_progress)
    if as_json:
        print_json(summary)
    else:
        ending = [*verdict(summary, config.tuning.out), *closing(summary, None)]
        show_blocks([rows_read(summary)], ranking(summary), crosses(summary), ending)


def spelled(options: dict[str, Any]) -> str:
    """The options as they would be typed."""
    words = []
    for name, value in options.items():
        words.append(flag(name))
        if isinstance(value, tuple):
            words.append(",".join(value))
        elif isinstance(value, float):
            words.append(f"{value:g}")
        elif value is not True:
            words.append(str(value))
    return shlex.join(words) or "(no options)"


def percent(gain: float | None) -> str:
    return metric_text(gain, "+.2%")


def ranking(summary: dict[str, Any]) -> Iterator[str]:
    trials = summary["trials"]
    rows = [[metric_text(one[part], ".5f") for part in PARTS] for one in trials]
    losses = table([["progressive", "hold-out"], *rows], 0)
    yield f"Log loss of {len(trials)} models:"
    for line, options in zip(losses, ["options", *(spelled(one["options"]) for one in trials)], strict=True):
        yield f"{line}  {options}"


def crosses(summary: dict[str, Any]) -> Iterator[str]:
    if tried := summary["crosses"]:
        yield "Log loss saved by each cross, on top of those above it:"
        body = ([one["cross"], *(percent(one[f"{part}_gain"]) for part in PARTS)] for one in tried)
        yield from table([["", "progressive", "hold-out"], *body])


def verdict(summary: dict[str, Any], out: str | None) -> Iterator[str]:
    best, held = summary["best"], summary["holdout"] is not None
    yield f"Best: {spelled(best['options'])}"
    if best["options"] != summary["trials"][0]["options"]:
        yield "Those ranked above it lost on the hold-out to the untuned model, so the hold-out had a say."
    if best["options"] == summary["baseline"]["options"]:
        yield "That is what fit runs anyway: tuning found nothing better."
    else:
        saved = f"It saves {best['progressive_gain']:.2%} of the untuned model's progressive loss"
        unconfirmed = "; --holdout-day or --holdout-last would confirm that."
        yield saved + (f", and {metric_text(best['holdout_gain'], '.2%')} on the hold-out." if held else unconfirmed)
    if out:
        yield f"Wrote {out}, for fit --config."
