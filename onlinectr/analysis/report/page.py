"""Renders the HTML page. Run as a program, it reads a pickled `PageContent` from standard input and writes HTML."""

import gc
import os
import pickle
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
from markupsafe import Markup

from onlinectr.analysis.report import charts
from onlinectr.analysis.report import comparison_tables as comparing
from onlinectr.analysis.report import summary_tables as tables
from onlinectr.analysis.report.page_content import PageContent, Ranking
from onlinectr.support.wording import counted, metric_text, printable, shortened

MOST_CHARTS = 7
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
    elif abs(whole["calibration"] - 1) < 0.0005:
        clicks = "and it predicts as many clicks as there were"
    else:
        excess = whole["calibration"] - 1
        clicks = f"and it predicts {abs(excess):.1%} too {'many' if excess > 0 else 'few'} clicks"
    return f"{rows}, the model's log loss is {loss} a constant click rate's, {clicks}."


def history_charts(content: PageContent) -> Iterator[Chart]:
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


def comparison_charts(content: PageContent) -> Iterator[Chart]:
    baseline, days = content.summary.get("baseline"), content.summary.get("backtest")
    incumbent = [("line", charts.BASELINE, shortened(baseline["name"]))] if baseline else []
    if baseline and content.differences:
        legend = [("line", charts.MODEL, "model"), *incumbent, ("area", charts.BAND, "95% interval, over all rows")]
        data = content.differences, [bound / baseline["logloss"] for bound in baseline["interval"]]
        yield Chart("Against the baseline", "Below 0, the model is better.", legend, charts.draw_differences, data)
    if days:
        legend = [("line", charts.MODEL, "model"), *incumbent, ("line", charts.OBSERVED, "progressive, all rows")]
        legend.append(("dashes", charts.GREY, "constant"))
        caption = "Each day is scored by the model frozen at its start. Lower is better."
        yield Chart("Backtest", caption, legend, charts.draw_backtest, (days, content.summary["progressive"]["ne"]))


def ranking_charts(summary: dict[str, Any], ranking: Ranking, other: Ranking | None) -> Iterator[Chart]:
    models = [(charts.MODEL, "model", summary[tables.judged(summary)]["auc"])]
    if other:
        models.append((charts.BASELINE, shortened(summary["baseline"]["name"]), summary["baseline"]["auc"]))
    legend = [("dot", colour, f"{name}, by decile") for colour, name, _ in models]
    legend.append(("dashes", charts.GREY, "perfect calibration"))
    caption = "Below the diagonal, predictions are high." + " Bars are 95% intervals." * (ranking.intervals is not None)
    yield Chart("Reliability", caption, legend, charts.draw_reliability, (ranking, other))
    if all(auc is not None for *_, auc in models):
        legend = [("line", colour, f"{name}, AUC {auc:.4f}") for colour, name, auc in models]
        legend.append(("dashes", charts.GREY, "chance"))
        yield Chart("ROC", "How well clicks are ranked above non-clicks.", legend, charts.draw_roc, (ranking, other))


def all_charts(content: PageContent) -> Iterator[Chart]:
    yield from comparison_charts(content)
    yield from history_charts(content)
    if content.ranking:
        yield from ranking_charts(content.summary, content.ranking, content.baseline_ranking)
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

    def render(self, content: PageContent) -> str:
        drawn = []
        for chart, axes in zip(all_charts(content), self.blanks, strict=False):
            chart.draw(axes, *chart.data)
            drawn.append((chart, Markup(charts.svg(axes))))
        most = ASKED_SLICES if "slices" in content.summary else CHOSEN_SLICES
        texts = {"verdict": verdict(content.summary), "tables": tables, "comparing": comparing}
        return self.template.render(content._asdict() | texts, charts=drawn, most=most)


if __name__ == "__main__":
    gc.disable()
    page = Page()
    sys.stdout.buffer.write(page.render(pickle.load(sys.stdin.buffer)).encode())
    sys.stdout.flush()
    os._exit(0)  # the run is waiting, and tearing matplotlib down takes a while
