"""A model in a notebook: its `repr` and its HTML view."""

from collections.abc import Iterator
from html import escape

from onlinectr.analysis.report import comparison_tables as comparing
from onlinectr.analysis.report import summary_tables as tables
from onlinectr.model.steps import Summary
from onlinectr.support.wording import counted, metric_text, printable


def one_line(summary: Summary) -> str:
    parts = [", ".join(summary["learners"]), f"{counted(summary['progressive']['rows'], 'row')} learned"]
    parts += (
        f"{title.lower()} NE {metric_text(summary[part]['ne'])}"
        for part, title in tables.PARTS.items()
        if summary.get(part)
    )
    return "; ".join(parts)


def html(summary: Summary) -> str:
    """The tables of the terminal's summary."""
    return f"<div>{''.join(blocks(summary))}</div>"


def blocks(summary: Summary) -> Iterator[str]:
    yield tag("h4", f"ClickModel: {one_line(summary)}")
    roles = ([role, tables.option_text(names)] for role, names in summary["columns"].items() if names)
    yield table([["role", "columns"], *roles], "left")
    for part in filter(summary.get, tables.PARTS):
        yield tag("p", tables.scores_title(summary, part)) + table(tables.scores(summary, part))
        yield tag("p", comparing.ranking(summary, part))
    if days := summary.get("backtest"):
        yield tag("p", f"Backtest. {comparing.spread(days)}") + table(comparing.backtest(days[-comparing.DAYS_SHOWN :]))
    if baseline := summary.get("baseline"):
        yield tag("p", comparing.title(summary)) + table(comparing.scores(baseline))
        yield tag("p", comparing.verdict(summary))
    yield tag("p", summary.get("disagreement", ""))


def tag(name: str, text: str) -> str:
    return text and f"<{name}>{escaped(text)}</{name}>"


def table(rows: tables.Table, align: str = "right") -> str:
    def line(row: list[str], name: str) -> str:
        cells = (f'<{name} style="text-align: {align}">{escaped(cell)}</{name}>' for cell in row)
        return f"<tr>{''.join(cells)}</tr>"

    return "<table>" + line(rows[0], "th") + "".join(line(row, "td") for row in rows[1:]) + "</table>"


def escaped(text: str) -> str:
    """A notebook would also take text between dollar signs for mathematics."""
    return escape(printable(text)).replace("$", "<span>$</span>")
