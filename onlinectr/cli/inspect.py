"""The command `inspect`."""

from collections.abc import Iterator

from onlinectr.analysis.report.summary_tables import option_text, value_name
from onlinectr.cli.parameters import check_paths, command, json_option, model_option
from onlinectr.cli.printing import Summary, columns, labelled, scores
from onlinectr.cli.terminal import print_json, show_blocks, table
from onlinectr.errors import UsageError
from onlinectr.options.config import INSPECT, Config
from onlinectr.options.declare import flag
from onlinectr.options.learning import Learning
from onlinectr.support.wording import counted, metric_text, percentage

COLUMNS_SHOWN = PARTS_SHOWN = 40


@command("inspect", INSPECT, "inspect --model ctr.model today.csv", "inspect --model ctr.model today.csv --explain 2")
@model_option
@json_option
def inspect(paths: tuple[str, ...], config: Config, model_path: str, as_json: bool) -> None:
    """Show what a model is and, given a log, what it has learned.

    Without a log, only the model is read; - means standard input.
    """
    if config.explicit and not paths:
        raise UsageError(f"{flag(config.explicit[0])} needs a log: name a file, or - for standard input")
    line = config.inspecting.explain
    idle = set(config.explicit) & {"top", "strict", "rejects"}
    if line and idle:
        raise UsageError(f"{flag(min(idle))} has no effect with --explain, which looks at one row")
    if paths:
        check_paths(paths, config, model_path)

    from onlinectr.cli.progress import progress_bar
    from onlinectr.logs.sources.logs import logs_at
    from onlinectr.model import store
    from onlinectr.training.runs import inspector as inspecting

    model = store.load(model_path)
    logs = logs_at(paths, config.own_paths(model_path)) if paths else []
    if line and len(logs) > 1:
        raise UsageError("--explain takes one log, since each has its own lines")
    summary = inspecting.explain(model, logs[0], line, config) if line else inspecting.describe(model)
    if paths and not line:
        with progress_bar() as on_progress:
            summary |= inspecting.examine(model, logs, config, on_progress)
    if as_json:
        print_json(summary)
    elif line:
        show_blocks(explanation(summary["explanation"]))
    else:
        stated = options(model.options, summary)
        described = stated, columns(summary), scores(summary, "progressive"), fill(summary["table"])
        show_blocks(*described, *((features(summary), savings(summary["savings"])) if paths else ()))


def options(learning: Learning, summary: Summary) -> Iterator[str]:
    """Those that would train such a model again."""
    stated = {"bits": learning.bits} | learning.stated() | summary["layout"]
    if summary["positive"]:
        stated["positive"] = summary["positive"]
    if summary["negative_rate"] != 1:
        stated["negative_rate"] = summary["negative_rate"]
    return labelled(
        "options", " ".join(f"{flag(name)} {option_text(value, ',')}".strip() for name, value in stated.items())
    )


def fill(found: Summary | None) -> Iterator[str]:
    if not found:
        return
    bits, better = found["bits"], found["suggested_bits"]
    yield f"Table: {found['used']:,} of {found['slots']:,} slots in use ({percentage(found['fill'], 1)})"
    about = "at least" if found["used"] == found["slots"] else "about"
    yield f"  {about} {counted(found['features'], 'feature')}, of which {found['colliding_features']:,} share a slot"
    if better > bits:
        yield f"  That is crowded. Try --bits {better}, which takes up to {2 ** (better - bits):,} times the memory."
    elif better < bits:
        yield f"  There is plenty of room: for a log of this size, --bits {better} would do."
    else:
        yield f"  Keep --bits {bits}."


def features(summary: Summary) -> Iterator[str]:
    rows, examined = summary["log"].values()
    sample = f"an even sample of {examined:,} of " if examined < rows else ""
    found = summary["features"]
    if not found:
        yield f"No feature in {sample}the log's {counted(rows, 'row')} has a weight of its own."
        return
    aside = f", leaving {' and '.join(summary['nonlinear'])} aside" if summary["nonlinear"] else ""
    yield f"Strongest features in {sample}the log's {counted(rows, 'row')}, in logit units{aside}:"
    body = ([*named(one), f"{one['weight']:+.3f}", f"{one['doubt']:.3f}", percentage(one["share"], 2)] for one in found)
    yield from table([["column", "value", "weight", "std. dev.", "of rows"], *body], left=2)


def named(feature: Summary) -> tuple[str, str]:
    return feature["field"], value_name(feature["value"])


def savings(found: Summary | None) -> Iterator[str]:
    if not found:
        yield "What each column saves can't be measured: that takes labels, with both clicks and non-clicks."
        return
    yield f"Log loss on these rows is {found['logloss']:.4f}. Without each column it would rise by:"
    groups = [(f"(all {name})", saved) for name, saved in found["groups"].items()]
    shown = [*list(found["columns"].items())[:COLUMNS_SHOWN], *groups]
    yield from table([[name, f"{saved:z.5f}", f"{saved / found['logloss']:z.2%}"] for name, saved in shown])
    more = len(found["columns"]) - COLUMNS_SHOWN
    if more > 0:
        yield f"  --json has {counted(more, 'more column')}."
    yield "Rows that the model has learned from flatter the columns with many values; later rows don't."


def explanation(found: Summary) -> Iterator[str]:
    yield f"Line {found['line']}: probability {found['probability']:.6g}, from a logit that is the sum of these parts:"
    *parts, last = found["parts"]
    rest = parts[PARTS_SHOWN:]
    body = [[*named(one), f"{one['part']:+z.4f}", metric_text(one["doubt"])] for one in [*parts[:PARTS_SHOWN], last]]
    if rest:  # the last part stays in view, since it may be the total of the non-linear learners
        body.insert(-1, [f"({len(rest):,} more)", "", f"{sum(one['part'] for one in rest):+.4f}", ""])
    yield from table(
        [["column", "value", "part", "std. dev."], *body, ["logit", "", f"{found['logit']:+.4f}", ""]], left=2
    )
