import csv
import importlib.util
import random
import re
import shutil
from pathlib import Path

import pytest

from onlinectr.analysis.report.collector import without_credentials

HOSTILE = ["<script>alert(1)</script>", "<img src=x.png>", "$x$", "[bold]", "{{ 1 + 1 }}", "\x1b[31mred"]


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("there is no chromium on the PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium)


@pytest.fixture
def look(browser):
    """Opens r.html, and checks that it fetches nothing, runs nothing and fits a wide and a narrow screen."""
    page, events = browser.new_page(offline=True), []
    for event in ("request", "console", "dialog", "pageerror"):
        page.on(event, lambda happened: events.append(getattr(happened, "url", happened)))

    def opened():
        page.goto(address := Path("r.html").resolve().as_uri())
        for width in (1280, 360):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            assert all(chart.bounding_box()["width"] > 300 for chart in page.locator("svg").all())
        assert events == [address]
        assert page.locator("script, img, iframe").count() == 0
        return page

    yield opened
    page.close()


def titles(page):
    return page.locator("figure h2").all_inner_texts()


def test_a_noisy_log(cli, samples, look):
    options = "--holdout-day 10 --denoise --by banner_pos --report r.html --json"
    summary = cli("fit", samples / "noisy_avazu_like.csv", *options.split()).json
    page, noise = look(), summary["noise"]
    assert f"{1 - summary['holdout']['ne']:.1%} lower" in page.inner_text("h1")
    assert titles(page) == ["Loss over time", "Clicks by hour", "Reliability", "ROC"]
    legend = page.locator(".legend").first.inner_text()
    assert all(name in legend for name in (*summary["learners"], "hold-out", "flagged stretch"))
    assert page.inner_text("#slices td") == summary["slices"]["banner_pos"][0]["value"]
    assert noise["sources"][0]["value"] in page.inner_text("#noise")
    assert f"training rows {noise['stretches'][0]['first_row']:,}" in page.inner_text("#noise")
    assert "--denoise" in page.inner_text("#options")
    assert "device_ip" in page.inner_text("#columns")


def test_a_log_without_times_through_eval(cli, samples, look):
    cli("fit", samples / "criteo_like.tsv", "--model", "m")
    assert "slices" not in cli("eval", "--model", "m", samples / "criteo_like.tsv", "--report", "r.html", "--json").json
    page = look()
    assert titles(page) == ["Loss over time", "Reliability", "ROC"]
    assert page.locator("#slices table").count() == 3


def test_a_comparison_and_a_backtest(cli, samples, look):
    options = "--baseline pctr --group request --backtest --by device --report r.html --json"
    summary = cli("fit", samples / "requests.csv", *options.split()).json
    page = look()
    assert page.inner_text("h1").startswith("While it keeps learning, the model is better than pctr")
    assert titles(page)[:2] == ["Against the baseline", "Backtest"]
    assert page.locator("#backtest td.text").all_inner_texts() == [day["day"] for day in summary["backtest"]]
    assert f"{summary['baseline']['gauc']:.4f}" in page.inner_text("#baseline")
    assert "vs baseline" in page.inner_text("#slices")


def test_a_real_log(cli, public_data, look):
    cli("fit", public_data / "real/avazu_10_days.csv", "--holdout-day", 10, "--report", "r.html")
    assert "1,165 held-out rows of 2014-10-30" in look().inner_text("h1")


def test_two_numbers_give_regions_and_cells_stay_text(cli, look):
    draw, names = random.Random(0), [r"$\frac$ </svg>", "<b>age</b>"]
    rows = [(draw.random(), draw.randint(18, 70), draw.choice(HOSTILE)) for _ in range(400)]
    with open("<i>.csv", "w", newline="") as file:
        csv.writer(file).writerows([["click", *names, "<u>"], *([int(row[0] * 70 < row[1]), *row] for row in rows)])
    done = cli("fit", "<i>.csv", "--numeric", ",".join(names), "--by", "<u>", "--report", "r.html")
    assert done.status == 0, done.err
    page = look()
    assert titles(page)[-1] == "Decision regions"
    assert set(names) <= set(page.locator("svg").last.locator("text").all_text_contents())
    assert set(page.locator("#slices td.text").all_inner_texts()) == {*HOSTILE[:-1], "\\x1b[31mred"}
    assert "<i>.csv" in page.inner_text(".about")


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        (["1,2024-03-01 10:00,1,1"], ""),
        (["1,2024-03-01,1,", "0,2024-03-02,2,"], "--backtest --baseline c"),
        (["1,2024-03-01,1,", "0,2024-03-02,2,"], "--backtest --baseline d --group c --by a"),
        (["1,,1,", "0,,2,", "0,,3,"], "--holdout-last 1"),
        (["1,1971-01-01,1e308,1", "0,2099-01-01,-1e308,1", "0,2024-01-01,5,1"], "--holdout-last 2 --learner ftrl"),
    ],
)
def test_logs_with_little_to_draw(cli, rows, options):
    Path("log.csv").write_text("\n".join(["click,time,a,b,c,d", *(f"{row},,1" for row in rows)]))
    done = cli("fit", "log.csv", "--time", "time", "--numeric", "a,b", "--report", "r.html", *options.split())
    assert done.status == 0, done.err
    assert not re.search(r"\b(nan|None)\b", Path("r.html").read_text())


def test_a_pipe_gives_the_same_page(cli, sample):
    cli("fit", sample, "--report", "r.html")
    from_file = Path("r.html").read_text()
    assert cli("fit", "--report", "r.html", stdin=sample.read_bytes()).status == 0
    assert Path("r.html").read_text().partition("<h1>")[2] == from_file.partition("<h1>")[2] != ""


def test_a_failed_run_keeps_the_old_page(cli, sample):
    Path("r.html").write_text("old")
    assert cli("fit", sample, "--holdout-day", 11, "--report", "r.html").status == 1
    assert Path("r.html").read_text() == "old"


@pytest.mark.parametrize("words", [["fit", "--label", "absent"], ["eval", "--model", "absent"]])
def test_a_missing_extra_is_named_before_any_reading(cli, monkeypatch, sample, words):
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None if name == "matplotlib" else find(name))
    done = cli(*words, sample, "--report", "r.html")
    assert done.status == 2
    assert "onlinectr[report]" in done.err


def test_a_url_loses_its_secrets():
    assert without_credentials("https://me:secret@example.com/day.csv?token=secret") == "https://example.com/day.csv"
