import copy
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import onlinectr

SMALL = "--bits", 12, "--json"


def log_with(cell, rows=20_000, rate=0.05, seed=0):
    """`cell` makes the column `Tell` of the rows' numbers, their labels and random numbers."""
    chance, numbers = np.random.default_rng(seed), np.arange(rows)
    sites = chance.integers(8, size=rows)
    labels = chance.random(rows) < rate * (sites + 1) / 4.5
    columns = {"click": labels.astype(int), "site": text("s", sites), "app": text("a", numbers % 5)}
    return pd.DataFrame(columns | {"Tell": cell(numbers, labels, chance.random(rows))})


def text(prefix, numbers):
    return np.char.add(prefix, np.asarray(numbers, int).astype(str))


def tags(numbers, form="t{}|t{}|t{}"):
    return np.array([form.format(*three) for three in np.random.default_rng(1).integers(300, size=(len(numbers), 3))])


def saved(frame, name="log.csv", **options):
    frame.to_csv(name, index=False, **options)
    return name


LEAKS = {
    "filled for clicks": lambda n, y, r: np.where(y, text("t", n), ""),
    "empty for clicks": lambda n, y, r: np.where(y, "NULL", text("t", n)),
    "zero for the others": lambda n, y, r: y * (r + 1),
    "a copy turned round": lambda n, y, r: 1 - y,
    "for a few clicks": lambda n, y, r: np.where(y & (r < 0.3), "sale", ""),
    "the only time": lambda n, y, r: np.where(y, "2024-03-01 10:00", ""),
    "a list": lambda n, y, r: np.where(y, '["sale"]', "[]"),
    "only later": lambda n, y, r: np.where(y & (n > 15_000), "t", ""),
    "the kind of event": lambda n, y, r: np.where(y, "click", "display"),
    "a status code": lambda n, y, r: np.where(y, 302, np.where(r < 0.7, 200, 204)),
    "a cost": lambda n, y, r: np.where(y, 0.3 + 2 * r, 0.001 + r / 100).round(4),
    "ranges that meet": lambda n, y, r: np.where(y, 9 + 50 * r, 9 * r).round(2),
    "a URL with exceptions": lambda n, y, r: np.where(y | (r < 0.002), text("https://a.example/", n), ""),
    "one value among several": lambda n, y, r: np.where(y & (r < 0.6), "CLICK", text("", n % 4)),
    "one item among others": lambda n, y, r: np.char.add(tags(n), np.where(y, "|sale", "")),
    "an item of the others": lambda n, y, r: np.char.add(tags(n), np.where(y, "", "|unseen")),
    "a word in a URL": lambda n, y, r: np.char.add(tags(n, "https://a.example/s{}/p{}/{}"), np.where(y, "?go", "")),
}
SOUND = {
    "a strong value": lambda n, y, r: np.where(r < np.where(y, 0.8, 0.02), "top", "rest"),
    "needed for a click": lambda n, y, r: np.where(y | (r < 0.1), "seen", "unseen"),
    "a strong number": lambda n, y, r: (r + 0.7 * y).round(3) * (n % 50 > 0) + (n % 50 == 0) * r * 1.7,
    "a handful of sales": lambda n, y, r: np.where(y & (r < 0.03), "x", ""),
    "bots among addresses": lambda n, y, r: np.where(y & (r < 0.5), text("bot", n % 5), text("ip", r * 1e6 % 3000)),
    "a bot's item": lambda n, y, r: np.char.add(tags(n), np.where(y & (r < 0.5), "|bot", "")),
}


@pytest.mark.parametrize("name", LEAKS)
def test_a_column_that_gives_the_label_away_is_left_out(cli, name):
    result = cli("fit", saved(log_with(LEAKS[name])), "--ignore", "app", *SMALL)
    assert "'Tell' gives the label away" in result.err
    assert result.metrics == cli("fit", "log.csv", "--ignore", "app,tell", *SMALL).metrics


@pytest.mark.parametrize("name", SOUND)
def test_a_strong_feature_is_kept_and_learned_from_every_row(cli, name):
    guessed = cli("fit", saved(log_with(SOUND[name])), *SMALL).json
    role = {"a strong number": "--numeric", "a bot's item": "--multi"}.get(name, "--categorical")
    assert guessed["progressive"] == cli("fit", "log.csv", role, "tell", *SMALL).json["progressive"]


def test_a_burst_of_spam_from_one_value_proves_nothing(cli):
    log = log_with(lambda n, y, r: text("p", n % 9), rate=0.01)
    log.loc[12_000:12_800:2, ["click", "Tell"]] = 1, "farm"
    assert cli("fit", saved(log), *SMALL).json["columns"]["ignored"] == []


@pytest.mark.parametrize(("rate", "values"), [(0.002, 5000), (0.02, 5000), (0.002, 20)])
def test_a_bot_is_reported_and_its_column_is_kept(cli, rate, values):
    log = log_with(lambda n, y, r: text("ip", values * r**2), 100_000, rate)
    log.loc[90_000::10, ["click", "Tell"]] = 1, "bot"
    result = cli("fit", saved(log), *SMALL)
    assert result.json["columns"]["ignored"] == [] and "only some values of 'Tell'" in result.err
    noise = cli("fit", "log.csv", "--noise-out", "noise.csv", *SMALL).json["noise"]
    assert [source["value"] for source in noise["sources"]] == ["bot"] and noise["stretches"] == []
    assert follow(cli, log="log.csv")["columns"]["ignored"] == []


@pytest.mark.parametrize(("of_others", "advice"), [(10, "--weight Tell"), (0.1, "--negative-rate 0.1 --ignore Tell")])
def test_sampling_weights_stop_the_run(cli, of_others, advice):
    log = saved(log_with(lambda n, y, r: np.where(y, 1, of_others), 5000, 0.3))
    for more in (), ("--follow", "--idle-exit", 0):
        result = cli("fit", log, "--model", "m", *SMALL, *more)
        assert result.status and advice in result.err and not Path("m").exists()
    assert cli("fit", log, *advice.split(), *SMALL).json["progressive"]["rows"] == 5000


def test_a_value_that_always_clicks_only_for_a_while_is_kept(cli):
    def cell(n, y, r):
        return np.where(r < np.where(y, 0.5, 0.01 * (n > 8000)), "repeat", "new")

    assert cli("fit", saved(log_with(cell, rate=0.2)), *SMALL).json["columns"]["ignored"] == []


def test_a_position_that_gets_every_click_of_one_query_is_kept(cli):
    position, query = np.arange(60_000) % 10, np.arange(60_000) >= 57_000
    truth = np.where(position == 0, np.where(query, 0.95, 0.6), np.where(query, 0, 0.01))
    log = pd.DataFrame({"click": np.random.default_rng(0).random(60_000) < truth, "position": position, "query": query})
    assert cli("fit", saved(log), *SMALL).json["columns"]["ignored"] == []


def test_a_small_table_s_measurement_may_separate_its_classes(cli):
    assert cli("fit", saved(log_with(LEAKS["a cost"], 200, 0.4)), *SMALL).json["columns"]["ignored"] == []


def test_a_leak_in_a_small_log_and_keeping_it(cli):
    log = saved(log_with(LEAKS["the kind of event"], 300, 0.1))
    assert cli("fit", log, *SMALL).json["columns"]["ignored"] == ["Tell"]
    assert cli("fit", log, "--categorical", "tell", *SMALL).json["columns"]["ignored"] == []
    assert cli("fit", log, "--keep-leaks", "--model", "m", *SMALL).json["columns"]["ignored"] == []
    more = saved(log_with(LEAKS["the kind of event"], 3000, seed=1), "more.csv")
    assert cli("fit", more, "--model", "m", "--resume", "--json").json["columns"]["ignored"] == []


@pytest.mark.parametrize("fewest", [5, 500])
def test_a_report_s_click_rate_is_a_leak_but_its_busy_campaigns_are_none(cli, fewest):
    chance = np.random.default_rng(0)
    shown = np.where(np.arange(900) % 3, fewest, 900) + chance.integers(40, size=900)
    clicks = chance.binomial(shown, 0.05)
    report = {"Deal": np.where(shown >= 900, "brand", ""), "Impr.": shown, "Clicks": clicks}
    log = saved(pd.DataFrame(report | {"CTR": [f"{rate:.2%}" for rate in clicks / shown]}))
    assert cli("fit", log, "--impressions", "Impr.", *SMALL).json["columns"]["ignored"] == ["CTR"]


@pytest.mark.parametrize("by_time", [False, True])
def test_talkingdata_s_apps_are_kept_and_its_install_time_is_not(cli, public_data, by_time):
    log = pd.read_csv(public_data / "real/talkingdata.csv")
    log = saved(log.sort_values("click_time") if by_time else log)
    assert cli("fit", log, "--label", "is_attributed", *SMALL).json["columns"]["ignored"] == ["attributed_time"]


def test_a_pipe_starts_again_as_a_file_does(cli):
    log = saved(log_with(LEAKS["only later"]))
    assert cli("fit", *SMALL, stdin=Path(log).read_bytes()).metrics == cli("fit", log, *SMALL).metrics


def test_a_pipe_that_is_too_far_gone_drops_the_column_in_place(cli, monkeypatch):
    monkeypatch.setattr("onlinectr.logs.sources.rereading.KEPT_BYTES", 1000)
    with open(saved(log_with(LEAKS["only later"], 30_000))) as pipe:
        monkeypatch.setattr("sys.stdin", pipe)
        result = cli("fit", "--holdout-last", 5000, "--by", "site", *SMALL)
    assert "left out from here on" in result.err and result.json["columns"]["ignored"] == ["Tell"]
    assert result.json["holdout"]["auc"] < 0.7 and result.json["holdout"]["calibration"] == pytest.approx(1, abs=0.2)


@pytest.fixture(scope="module")
def logs():
    """The column is empty in the first, and leaks in the second. A request to score lacks it."""
    empty = log_with(lambda n, y, r: "", 10_000, seed=1)
    return empty, log_with(LEAKS["filled for clicks"], 6000, seed=2), empty.drop(columns=["click", "Tell"])


def assert_right(model, requests):
    assert model.columns["ignored"] == ["Tell"]
    assert model.predict(requests).mean() == pytest.approx(0.05, rel=0.15)
    row = requests.iloc[0].to_dict()
    assert model.predict_one(row) == pytest.approx(model.predict(requests[:1])[0])


def test_a_resumed_model_is_checked(cli, logs):
    first, second, requests = logs
    cli("fit", saved(first, "a.csv"), "--model", "m", *SMALL)
    summary = cli("fit", saved(second, "b.csv"), "--model", "m", "--resume", "--json").json
    assert summary["progressive"]["rows"] == 16_000 and summary["progressive"]["auc"] < 0.7
    assert_right(onlinectr.load("m"), requests)


def test_a_loaded_model_learns_every_row_alike_in_a_batch_or_one_by_one(tmp_path, logs):
    first, second, requests = logs
    onlinectr.fit(first, bits=12).save(tmp_path / "m")
    batched, single = onlinectr.load(tmp_path / "m"), onlinectr.load(tmp_path / "m")
    batched.learn(second)
    for number, row in enumerate(second.to_dict("records")):
        single = copy.deepcopy(single) if number == 1500 else single
        single.predict_one(row)
        single.learn_one(row)
    assert single.progressive == batched.progressive and single.progressive["rows"] == 16_000
    assert_right(single, requests)
    assert_right(batched, requests)


def test_a_suspect_column_is_not_used_while_it_is_in_doubt(tmp_path):
    log = log_with(lambda n, y, r: np.where(y & (n > 10_000), "click", "display"), 11_800)
    model = onlinectr.fit(log[:10_000], bits=12)
    model.learn(log[10_000:])
    model.save(tmp_path / "m")
    for one in model, onlinectr.load(tmp_path / "m"):
        assert one.columns["ignored"] == [] and 0.035 < one.predict(log[:10_000]).mean() < 0.07
        assert len({one.predict_one({"site": "s1", "app": "a1", "Tell": kind}) for kind in ("click", "display")}) == 1


def test_an_empty_model_s_first_rows_are_checked_before_they_are_learned(logs):
    model = onlinectr.ClickModel(bits=12)
    model.learn(logs[1])
    assert model.progressive == onlinectr.fit(logs[1], bits=12).progressive and model.columns["ignored"] == ["Tell"]


def follow(cli, *more, log="live.log", model="m"):
    result = cli("fit", "--follow", log, "--model", model, "--idle-exit", 0, *SMALL, *more)
    assert result.status == 0, result.err
    return json.loads(result.out.splitlines()[-1])


def test_a_live_model_keeps_what_it_learned_from_logs_that_are_gone(cli, logs):
    first, second, requests = logs
    follow(cli, log=saved(first, "live.log"))
    summary = follow(cli, "--predictions", "p.csv", log=saved(second, "live.log"))
    assert summary["progressive"]["rows"] == 16_000 and len(Path("p.csv").read_text().splitlines()) == 6001
    assert_right(onlinectr.load("m"), requests)
    saved(first[:100].drop(columns="Tell"), "live.log")
    assert follow(cli)["progressive"]["rows"] == 16_100


def test_a_live_leak_is_left_out_however_rare_the_clicks(cli):
    """One row in 20,000 is a click."""
    rows = b"0,s1,\n0,s2,\n" * 10_000
    Path("live.log").write_bytes(b"click,site,Tell\n" + rows * 105 + b"1,s1,t\n")
    follow(cli)
    with open("live.log", "ab") as log:
        log.writelines(rows + b"1,s%d,t%d\n" % (n % 2 + 1, n) for n in range(40))
    assert follow(cli)["columns"]["ignored"] == ["Tell"]
    model = onlinectr.load("m")
    assert model.progressive["rows"] == 2_900_041 and 0.5e-5 < model.predict_one({"site": "s1"}) < 1e-4


def test_a_join_drops_a_leak_while_impressions_wait(cli):
    log = log_with(LEAKS["a list"], 8000, 0.1).assign(
        id=range(8000), time=range(1_700_000_000, 1_700_008_000), tags="[a]"
    )
    saved(log.loc[log["click"] == 1, ["id", "time"]], "clicks.log")
    join = "--clicks", "clicks.log", "--join-on", "id"
    shown = log.drop(columns="click")
    assert cli("fit", saved(shown), *join, *SMALL).json["columns"]["ignored"] == ["Tell"]
    assert follow(cli, *join, log=saved(shown[:5000], "live.log"))["columns"]["ignored"] == ["Tell"]
    saved(shown[5000:], "live.log", mode="a", header=False)
    assert follow(cli, *join)["progressive"] == follow(cli, *join, model="once")["progressive"]
