"""Renders the HTML page. Run as a program, it reads a pickled `Content` from standard input and writes HTML."""

import gc
import os
import pickle
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
from markupsafe import Markup

from onlinectr.report import charts, tables
from onlinectr.report.content import Content, Ranking
from onlinectr.wording import counted, metric_text, printable

MOST_CHARTS = 5
ASKED_SLICES, CHOSEN_SLICES = 12, 5  # shown of each column


class Chart(NamedTuple):
    title: str
    caption: str
    legend: list[tuple[str, str, str]]  # each key's shape, colour and name
    draw: Callable[..., None]
    data: tuple[Any, ...]


def verdict(summary: dict[str, Any]) -> str:
    part = tables.judged(summary)
    whole = summary[part]
    rows = f"On {counted(whole['rows'], 'held-out row' if part == 'holdout' else 'row')}"
    rows += f" of {whole['day']}" if whole.get("day") else ", each scored before it was learned" * (part != "holdout")
    if whole["ne"] is None:
        return f"{rows}, the model can't be compared with a constant click rate."
    gain = 1 - whole["ne"]
    loss = "no different from" if abs(gain) < 0.0005 else f"{abs(gain):.1%} {'lower' if gain > 0 else 'higher'} than"
    if whole["calibration"] is None:
        clicks = "but there is no click among them to judge it by"
    elif abs(excess := whole["calibration"] - 1) < 0.0005:
        clicks = "and it predicts as many clicks as there were"
    else:
        clicks = f"and it predicts {abs(excess):.1%} too {'many' if excess > 0 else 'few'} clicks"
    return f"{rows}, the model's log loss is {loss} a constant click rate's, {clicks}."


def history_charts(content: Content) -> Iterator[Chart]:
    losses, clicks = content.losses, content.clicks
    held = [("area", charts.HELD, "hold-out")]
    noise = content.summary.get("noise") or {}
    stretches = [(one["first_row"], one["last_row"]) for one in noise.get("stretches", ())]
    legend = [("line", colour, name) for name, colour in charts.series_colours(losses.names).items()]
    legend += [("dashes", charts.GREY, "constant"), *held * (len(losses.curves) > 1)]
    legend += [("area", charts.FLAGGED, "flagged stretch")] * bool(stretches)
    caption = "Lower is better; at 1, nothing has been learned."
    if noise.get("kept") == "second":
        caption = "Lower is better. Training is from the first pass, and the hold-out from the second."
    yield Chart("Loss over time", caption, legend, charts.draw_losses, (losses, stretches))
    if clicks:
        period = {1: "hour", 24: "day"}.get(clicks.hours, f"{clicks.hours // 24} days")
        legend = [("line", charts.MODEL, "predicted"), ("line", charts.OBSERVED, "observed")]
        caption = "A lasting gap means drift, or trouble with the click feed."
        legend += held * bool(len(clicks.held_out))
        yield Chart(f"Clicks by {period}", caption, legend, charts.draw_clicks, (clicks,))


def ranking_charts(ranking: Ranking, auc: float | None) -> Iterator[Chart]:
    legend = [("dot", charts.MODEL, "rows, in up to ten groups"), ("dashes", charts.GREY, "perfect calibration")]
    caption = "Below the diagonal, predictions are high." + " Bars are 95% intervals." * (ranking.intervals is not None)
    yield Chart("Reliability", caption, legend, charts.draw_reliability, (ranking,))
    if auc is not None:
        legend = [("line", charts.MODEL, f"model, AUC {auc:.4f}"), ("dashes", charts.GREY, "chance")]
        yield Chart("ROC", "How well clicks are ranked above non-clicks.", legend, charts.draw_roc, (ranking,))


def all_charts(content: Content) -> Iterator[Chart]:
    yield from history_charts(content)
    if content.ranking:
        yield from ranking_charts(content.ranking, content.summary[tables.judged(content.summary)]["auc"])
    if regions := content.regions:
        caption = "Clicks are likelier in orange." + " Other columns are held constant." * (not regions.alone)
        legend = [("dot", charts.OBSERVED, "click"), ("dot", charts.MODEL, "no click")]
        legend.append(("line", charts.INK, f"probability {charts.boundary(regions):g}"))
        yield Chart("Decision regions", caption, legend, charts.draw_regions, (regions,))


class Page:
    """The renderer. Its constructor does the slow set-up, which overlaps with training."""

    def __init__(self) -> None:
        environment = jinja2.Environment(
            loader=jinja2.FileSystemLoader(Path(__file__).parent),
            autoescape=True,
            finalize=lambda value: value if isinstance(value, Markup) else printable(str(value)),
            trim_blocks=True,
            lstrip_blocks=True,
        )
        environment.filters |= {"metric_text": metric_text, "option_text": tables.option_text}
        self.template = environment.get_template("page.html")
        charts.set_style()
        self.blanks = [charts.blank() for _ in range(MOST_CHARTS)]
        charts.svg(self.blanks[-1])  # loads the fonts

    def render(self, content: Content) -> str:
        drawn = []
        for chart, axes in zip(all_charts(content), self.blanks, strict=False):
            chart.draw(axes, *chart.data)
            drawn.append((chart, Markup(charts.svg(axes))))
        most = ASKED_SLICES if "slices" in content.summary else CHOSEN_SLICES
        return self.template.render(
            content._asdict(), verdict=verdict(content.summary), charts=drawn, tables=tables, most=most
        )


if __name__ == "__main__":
    gc.disable()
    page = Page()
    sys.stdout.buffer.write(page.render(pickle.load(sys.stdin.buffer)).encode())
    sys.stdout.flush()
    os._exit(0)  # the run is waiting, and tearing matplotlib down takes a while
