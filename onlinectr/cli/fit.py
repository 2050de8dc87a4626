import click

from onlinectr.cli.command import check_paths, command, configured, json_option
from onlinectr.options.commands import FIT
from onlinectr.options.declare import Given
from onlinectr.options.live import Following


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
    from onlinectr.runs import fitting
    from onlinectr.sources.logs import logs_at

    with progress_bar() as tell:
        _, summary = fitting.fit(logs_at(paths), given, tell)
    print_summary(summary, as_json, given.get("model"))
