"""Aggregated logs, as Google Ads and Meta export them."""

from pathlib import Path

import pytest

import onlinectr
from tests.logs.reading import read

ROWS = "".join(f"term {n},Brand,{10 + n},{n % 3}\n" for n in range(40))  # 1,180 impressions and 39 clicks
REPORT = 'Search terms report\n"May 1, 2024 - May 31, 2024"\nSearch term,Campaign,Impr.,Clicks\n'


@pytest.fixture
def fit(cli):
    def run(rows, *options):
        Path("report.csv").write_text(REPORT + rows)
        return cli("fit", "report.csv", "--impressions", "Impr.", "--bits", 10, "--json", *options)

    return run


def learned(result):
    return result.json["rows"]["trained"], result.json["progressive"]["clicks"]


@pytest.mark.parametrize("count", ['"2,196"', "2 196", "2\u202f196", "2'196"])
def test_thousands_separators(fit, count):
    assert learned(fit(ROWS + f"best,Brand,{count},95\n")) == (41, 134)


def test_a_point_that_may_separate_thousands_is_asked_about(fit):
    assert "line 44: Impr. has '2.196' among whole counts" in fit(ROWS + "best,Brand,2.196,1\n").err
    assert "line 1044: Impr.: '2.196' is not a count" in fit(ROWS * 26 + "best,Brand,2.196,95\n").err


def test_the_limit_on_bad_rows_counts_their_clicks(fit):
    result = fit(ROWS + "best,Brand,2.2k,95\n")
    assert result.status == 1
    assert "1 bad row is too many: they may hold 95 clicks" in result.err
    assert learned(fit(ROWS + "best,Brand,2.2k,3\n")) == (40, 39)


@pytest.mark.parametrize("nothing", ["", "--", " --"])
def test_an_empty_count_is_zero(fit, nothing):
    assert learned(fit(ROWS + f"rare,Brand,5,{nothing}\nunseen,Brand,{nothing},{nothing}\n"))[1] == 39
    assert read(f"a,n,clicks\nx,5,{nothing}\n", impressions="n").weights == [5]
    assert read(f"a,n,clicks\nx,{nothing},1\n", impressions="n").faults


def test_more_clicks_than_impressions_are_capped_and_counted(fit):
    result = fit(ROWS + "rare,Brand,1,2\n")
    assert learned(result) == (41, 40)
    assert "capped 1 row with more clicks than impressions, the first at report.csv, line 44" in result.err


def test_rows_in_memory_are_capped_with_a_warning_too(caplog):
    onlinectr.ClickModel(impressions="n", bits=10).learn([{"ad": "a", "n": 1, "clicks": 2}])
    assert "capped 1 row" in caplog.text


def test_swapped_counts_fail(fit):
    result = fit(ROWS, "--label", "Impr.", "--impressions", "Clicks")
    assert result.status == 1
    assert "more clicks than impressions" in result.err


@pytest.mark.parametrize(
    "totals",
    [
        'Total: Search terms,,"1,180",39\nTotal: Account, --,"9,000",500\n',
        "Total,,1180,39\n",
        "Gesamt: Konto,,1180,39\nGesamt: Suche,,1180,39\n",
    ],
)
def test_totals_are_left_out(fit, totals):
    assert fit(ROWS + totals).metrics == fit(ROWS).metrics
    assert read(REPORT + ROWS + totals, impressions="impr.", step=7) == read(REPORT + ROWS, impressions="impr.")


def test_a_total_in_the_time_column_is_no_bad_row():
    result = read("Day,Impr.,Clicks\n2024-05-01,50,2\n2024-05-02,70,1\nTotal,120,3\n", impressions="impr.")
    assert (result.weights, result.faults, result.schema.time) == ([50, 70], [], "day")


def test_a_row_may_be_called_total(fit):
    assert learned(fit(ROWS + "Total,Brand,20,1\nTotal: gym,Brand,20,1\n")) == (42, 41)


@pytest.mark.parametrize("step", [None, 50])
@pytest.mark.parametrize("name", ["", "Insgesamt"])
def test_a_total_above_its_rows_is_left_out(name, step):
    total = f"{name},,1180,39\n"
    expected = read(REPORT + ROWS, impressions="impr.")
    assert read(REPORT + total + ROWS, impressions="impr.", step=step) == expected
    assert read(REPORT + total + ROWS + total, impressions="impr.", step=step) == expected
    assert len(read(REPORT + "best,Brand,5000,39\n" + ROWS, impressions="impr.", step=step).labels) == 41


def test_totals_by_segment_are_left_out():
    rows = "Device,Status,Keyword,Impr.,Clicks\n" + "".join(f"d{n % 2},On,k{n},{10 + n},{n % 3}\n" for n in range(40))
    for word in ("Total", "Gesamt"):
        totals = f",{word}: all,,1180,39\nd0,{word}: all,,580,20\nd1,{word}: all,,600,19\n,{word}: Account,,9000,500\n"
        assert read(rows + totals, impressions="impr.") == read(rows, impressions="impr.")


def test_subtotals_are_left_out(fit):
    assert learned(fit((ROWS + "Subtotal,,1180,39\n") * 3 + "Grand total,,3540,117\n")) == (120, 117)


@pytest.mark.parametrize("padding", ["", ",,"])
@pytest.mark.parametrize("total", ["", ",,1180,39\n"])
def test_a_footer_is_left_out(fit, cli, total, padding):
    footer = "\n" + f"Filter by Partner ID:,1{padding}\n" * 20
    result = fit(ROWS + total + footer, "--strict", "--model", "m")
    assert result.metrics == fit(ROWS).metrics
    fit(ROWS + footer)
    assert cli("predict", "--model", "m", "report.csv").status == 0


def test_a_row_that_is_cut_short_is_no_footer(fit):
    assert fit(ROWS + "last,Br").json["rows"]["rejected"] == 1


@pytest.mark.parametrize(
    ("size", "subtotal"), [(1, "Brand Total,"), (4, ",Subtotal"), (4, "Brand,"), (5, "Brand,(All)")], ids=str
)
def test_the_subtotals_of_small_groups_are_left_out(fit, size, subtotal):
    groups = "".join(
        "".join(f"term {group} {n},Brand,{100 + group},{group % 3}\n" for n in range(size))
        + f"{subtotal},{(100 + group) * size},{group % 3 * size}\n"
        for group in range(9)
    )
    assert learned(fit(groups + f"Grand Total,,{936 * size},{9 * size}\n")) == (9 * size, 9 * size)


def test_a_total_may_include_rows_that_the_report_omits(fit):
    assert learned(fit(ROWS + "Total,,2000,50\n")) == (40, 39)
    assert learned(fit(ROWS + "total,Brand,2000,50\n")) == (41, 89)


@pytest.mark.parametrize("step", [None, 200])
@pytest.mark.parametrize("grand", ["", ",,1980,54\n"])
@pytest.mark.parametrize("name", ["", "Total", "(All)"])
def test_subtotals_above_their_groups_are_left_out(name, grand, step):
    sizes = 4, 1, 7, 6
    groups = ["".join(f"term {n},c{group},110,3\n" for n in range(size)) for group, size in enumerate(sizes)]
    groups[2] = groups[2].replace("term 3", "")  # a real row with a blank cell
    heads = [f"{name},c{group},{110 * size},{3 * size}\n" for group, size in enumerate(sizes)]
    report = grand + "".join(head + rows for head, rows in zip(heads, groups, strict=True))
    assert read(REPORT + report, impressions="impr.", step=step).weights == [110] * 18
