"""The charts, as SVG. Their titles and legends are HTML, so that they wrap on a narrow screen."""

import io
import itertools
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib import colors, dates, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from onlinectr.analysis.report.page_content import Clicks, Differences, Losses, Ranking, Regions
from onlinectr.batch import Array
from onlinectr.support.wording import printable, shortened

INK, GREY, MODEL, OBSERVED, HELD, FLAGGED = "#1f2933", "#8793a1", "#1d5fbf", "#d9730d", "#e6eefa", "#fbe3e1"
BASELINE, BAND = "#1a9c83", "#d3e1f6"
MEMBERS = ("#d9730d", "#1a9c83", "#a551b8", "#b59b00", "#d1426f", "#5aa9e6", "#7a5c3e", "#6b7785")
STYLE: dict[Any, Any] = {
    "axes.edgecolor": "#c5ccd4",
    "axes.grid": True,
    "axes.labelcolor": "#52606d",
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.xmargin": 0,
    "font.size": 10,
    "xtick.major.pad": 6,
    "ytick.major.pad": 5,
    "grid.color": "#e9ecf0",
    "axes.axisbelow": True,
    "lines.linewidth": 1.6,
    "svg.fonttype": "none",
    "svg.hashsalt": "onlinectr",
    "text.parse_math": False,
    **{
        f"{axis}.{name}": value
        for axis in ("xtick", "ytick")
        for name, value in (("major.size", 0), ("color", "#52606d"))
    },
}


def set_style() -> None:
    matplotlib.rcdefaults()
    matplotlib.rcParams.update(STYLE)


def blank() -> Axes:
    """Empty axes with their ticks, which take longer to make than any of our charts to draw."""
    axes = Figure((5.2, 3.3)).add_axes((0.135, 0.15, 0.825, 0.82))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
        axis.get_major_ticks(8)
    # Fixed label positions spare matplotlib from measuring every tick.
    axes.xaxis.set_label_coords(0.5, -0.12)
    axes.yaxis.set_label_coords(-0.13, 0.5)
    axes.set_title("", y=1)
    return axes


def svg(axes: Axes) -> str:
    text, figure = io.StringIO(), axes.get_figure(root=True)
    assert figure
    figure.savefig(text, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    return "<svg" + text.getvalue().partition("<svg")[2]


def compact(number: float, _: object = None) -> str:
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if size <= abs(number) < 1e12:
            return f"{number / size:g}{suffix}"
    return f"{number:g}"


def percent(share: float, _: object = None) -> str:
    return f"{share * 100:g}%"


def by_time(axes: Axes) -> None:
    locator = dates.AutoDateLocator(minticks=3, maxticks=7)
    formats = ["%Y", "%b", "%b %d", "%H:%M", "%H:%M", "%H:%M:%S"]
    axes.xaxis.set_major_locator(locator)
    firsts = ["", "%Y", "%b %d", "%b %d", "%H:%M", "%H:%M"]  # for the tick that starts a year, month or day
    axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, None, formats, None, firsts, show_offset=False))
    first, last = (f"{dates.num2date(limit):%Y-%m-%d}" for limit in np.array(axes.get_xlim()) - (0, 1e-6))
    axes.set_xlabel(first if first == last else f"{first} to {last}")


def by_rows(axes: Axes) -> None:
    axes.set_xlabel("rows scored")
    axes.xaxis.set_major_formatter(compact)


def series_colours(names: Sequence[str]) -> dict[str, str]:
    return dict(zip(names, itertools.chain([MODEL], itertools.cycle(MEMBERS)), strict=False))


def draw_losses(axes: Axes, losses: Losses, stretches: Sequence[tuple[int, int]]) -> None:
    timed = next(iter(losses.curves.values())).edges.dtype.kind == "M"
    places = {part: dates.date2num(curve.edges) if timed else curve.edges for part, curve in losses.curves.items()}
    for part, curve in losses.curves.items():
        edges = places[part]
        x, ratios = ((edges[1:] + edges[:-1]) / 2, curve.ratios) if len(edges) > 2 else (edges, curve.ratios[[0, 0]])
        for at, colour in enumerate(series_colours(losses.names).values()):
            axes.plot(x, ratios[:, at], color=colour, linewidth=1 if at else 2, zorder=2 if at else 3)
    if len(places) > 1:
        axes.axvspan(places["holdout"][0], places["holdout"][-1], color=HELD, linewidth=0, zorder=0)
    for stretch in stretches:
        axes.axvspan(*np.interp(stretch, losses.rows, places["progressive"]), color=FLAGGED, linewidth=0, zorder=0)
    axes.axhline(1, color=GREY, linewidth=1, linestyle=(0, (4, 3)))
    edges = np.concatenate(list(places.values()))
    axes.set(xlim=(edges[0], edges[-1]), ylabel="log loss / constant's log loss")
    by_time(axes) if timed else by_rows(axes)


def signed_percent(share: float, _: object = None) -> str:
    return f"{share * 100:+g}%" if abs(share) > 1e-12 else "0"


def draw_differences(axes: Axes, differences: Differences, interval: Sequence[float]) -> None:
    timed = differences.edges.dtype.kind == "M"
    edges = dates.date2num(differences.edges) if timed else differences.edges
    axes.axhspan(*interval, color=BAND, linewidth=0, zorder=0)
    axes.axhline(0, color=BASELINE, linewidth=1.6)
    axes.plot(*trace(edges, differences.shares), color=MODEL, linewidth=2)
    axes.use_sticky_edges = False
    axes.set(xlim=(edges[0], edges[-1]), ylabel="log loss, against the baseline's")
    axes.yaxis.set_major_formatter(signed_percent)
    by_time(axes) if timed else by_rows(axes)


def draw_backtest(axes: Axes, days: Sequence[dict[str, Any]], progressive: float | None) -> None:
    starts = dates.date2num(np.array([day["day"] for day in days], "datetime64[D]"))
    marker, width = (5, 1.4) if len(days) <= 40 else (1.5, 0.7)
    for colour, entries in ((BASELINE, [day.get("baseline", {}) for day in days]), (MODEL, days)):
        values = np.array([entry.get("ne") for entry in entries], float)
        axes.plot(starts, values, color=colour, marker="o", markersize=marker, linewidth=width)
    if progressive:
        axes.axhline(progressive, color=OBSERVED, linewidth=1)
    axes.axhline(1, color=GREY, linewidth=1, linestyle=(0, (4, 3)))
    axes.set(xlim=(starts[0] - 0.5, starts[-1] + 0.5), ylabel="log loss / constant's log loss")
    by_time(axes)
    if len(days) < 7:
        axes.set_xticks(starts, [f"{dates.num2date(start):%b %d}" for start in starts])
    axes.set_xlabel(" to ".join(dict.fromkeys([days[0]["day"], days[-1]["day"]])))


def draw_clicks(axes: Axes, clicks: Clicks) -> None:
    edges = dates.date2num(np.append(clicks.starts, clicks.starts[-1] + clicks.hours))
    thickness = 1 if len(edges) < 100 else 0.65
    for values, colour, width in ((clicks.observed, OBSERVED, 2.0), (clicks.predicted, MODEL, 1.5)):
        axes.plot(*trace(edges, values), color=colour, linewidth=width * thickness)
    if len(clicks.held_out):
        axes.axvspan(*dates.date2num(clicks.held_out), color=HELD, linewidth=0, zorder=0)
    top = 1.08 * np.nanmax([clicks.observed, clicks.predicted]) or 1
    axes.set(xlim=(edges[0], edges[-1]), ylim=(-0.015 * top, top), ylabel="clicks")
    axes.yaxis.set_major_formatter(compact)
    by_time(axes)


def trace(edges: Array, values: Array) -> tuple[Array, Array]:
    """A line through the middles of many periods, or steps where they are few or have gaps."""
    if len(values) > 48 and not np.isnan(values).any():
        return (edges[1:] + edges[:-1]) / 2, values
    return edges.repeat(2)[1:-1], values.repeat(2)


def draw_reliability(axes: Axes, ranking: Ranking, baseline: Ranking | None) -> None:
    if baseline:
        axes.plot(baseline.predicted, baseline.observed, color=BASELINE, marker="o", markersize=3.5, linewidth=1)
    if ranking.intervals is not None:
        axes.vlines(ranking.predicted, *ranking.intervals, color=MODEL, alpha=0.35, linewidth=2.5)
    axes.plot(ranking.predicted, ranking.observed, color=MODEL, marker="o", markersize=4.5, linewidth=1.2)
    top, across = min(1.06 * max(*axes.dataLim.max), 1.02), "predicted click rate"
    if np.median(ranking.predicted) < top / 10:  # where clicks are rare, most points would crowd into the corner
        ticks = [float(f"{0.7 * top * (step / 4) ** 2:.1g}") for step in range(5)]
        for scale, axis in ((axes.set_xscale, axes.xaxis), (axes.set_yscale, axes.yaxis)):
            scale("function", functions=(lambda rate: np.sqrt(abs(rate)), np.square))
            axis.set_ticks(ticks)
        across += ", on square-root scales"
    against_diagonal(axes, top, across, "observed click rate")


def draw_roc(axes: Axes, ranking: Ranking, baseline: Ranking | None) -> None:
    if baseline:
        axes.plot(*baseline.roc, color=BASELINE, linewidth=1.4, clip_on=False)
    axes.fill_between(*ranking.roc, color=MODEL, alpha=0.06, linewidth=0)
    axes.plot(*ranking.roc, color=MODEL, linewidth=2, clip_on=False)
    against_diagonal(axes, 1, "non-clicks above the threshold", "clicks above the threshold")


def against_diagonal(axes: Axes, top: float, across: str, up: str) -> None:
    axes.plot([0, top], [0, top], color=GREY, linewidth=1, linestyle=(0, (4, 3)), zorder=1)
    axes.set(xlim=(0, top), ylim=(0, top), xlabel=across, ylabel=up)
    axes.xaxis.set_major_formatter(percent)
    axes.yaxis.set_major_formatter(percent)


def boundary(regions: Regions) -> float:
    """The contour to draw: 0.5 if the predictions cross it, which click models' seldom do; otherwise their mean."""
    probabilities = regions.probabilities
    return 0.5 if probabilities.min() < 0.5 < probabilities.max() else float(f"{probabilities.mean():.2g}")


def draw_regions(axes: Axes, regions: Regions) -> None:
    level, probabilities = boundary(regions), regions.probabilities
    shades = colors.LinearSegmentedColormap.from_list("regions", ["#b9d1f2", "#f7f7f5", "#f6c08b"])
    low, high = min(probabilities.min(), level) - 1e-6, max(probabilities.max(), level) + 1e-6
    levels = np.append(np.linspace(low, level, 5), np.linspace(level, high, 5)[1:])
    axes.contourf(*regions.axes, probabilities, levels, colors=shades(np.linspace(0, 1, 8)))
    axes.contour(*regions.axes, probabilities, [level], colors=INK, linewidths=1)
    for rows, colour, marker in ((~regions.clicked, MODEL, "o"), (regions.clicked, "#b45309", "^")):
        axes.plot(*regions.points[rows].T, marker, color=colour, markersize=3.5, markeredgewidth=0)
    across, up = (shortened(printable(title)) for title in regions.titles)
    axes.set(xlim=regions.axes[0, [0, -1]], ylim=regions.axes[1, [0, -1]], xlabel=across, ylabel=up)
    axes.xaxis.set_major_formatter(compact)
    axes.yaxis.set_major_formatter(compact)
    axes.grid(False)
