import csv
import resource
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import onlinectr
from onlinectr.model import store
from onlinectr.model.source_rates import SourceRates
from tests.analysis.inspection.export_scorer import Scorer
from tests.conftest import COMMAND, learned_state
from tests.simulators.planting import Planted, simulated

SMALL = "--bits", 16, "--json"


@pytest.fixture
def noisy(samples):
    return samples / "noisy_avazu_like.csv"


def flagged(path="noise.csv"):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def test_planted_bots_and_an_outage_are_flagged_and_dropped(cli):
    log = Planted(simulated(20_000, 0.17, 1), 1)
    log.bots(range(20_000), 0.95)
    log.feed(range(15_000, 17_000), 0)
    log.write(Path("log.csv"))
    noise = cli("fit", "log.csv", "--holdout-day", 10, "--denoise", "--noise-out", "noise.csv", *SMALL).json["noise"]
    rows = flagged()
    found, truth = {int(row["line"]) - 2 for row in rows}, {row for row in log.rows if row < 18_000}
    assert len(found & truth) > 0.95 * max(len(found), len(truth))
    assert noise["flagged"] == noise["dropped"] == len(rows)
    assert {source["column"] for source in noise["sources"]} == {"device_ip"} and len(noise["stretches"]) == 1
    worst = noise["sources"][0]
    assert worst["rows"] == sum(row["device_ip"] == worst["value"] for row in rows)
    assert all(",".join(list(row.values())[4:]) + "\n" == log.lines[int(row["line"]) - 2].decode() for row in rows)


def test_the_second_model_is_that_of_the_log_without_the_flagged_rows(cli, noisy):
    options = "--holdout-day", 10, *SMALL
    cli("fit", noisy, "--denoise", "--keep", "second", "--noise-out", "noise.csv", "--model", "second", *options)
    dropped = {int(row["line"]) for row in flagged()}
    Path("kept.csv").write_text("".join(line for at, line in enumerate(noisy.open(), 1) if at not in dropped))
    cli("fit", "kept.csv", "--model", "plain", *options)
    for name in "second", "plain":  # each marks its place in its own log
        model = store.load(name)
        model.source_rates = SourceRates(model.schema)
        store.save(model, name)
    assert Path("second").read_bytes() == Path("plain").read_bytes()


def test_a_plain_fit_reports_stretches_but_seeks_no_source(cli, noisy):
    noise = cli("fit", noisy, *SMALL).json["noise"]
    assert len(noise["stretches"]) == 1 and noise["sources_found"] is None and noise["dropped"] == 0


def test_a_clean_log_loses_next_to_nothing(cli, sample):
    summary = cli("fit", sample, "--denoise", *SMALL).json
    assert summary["noise"]["dropped"] == 0 and summary["holdout"]["chose"] == []


def test_an_install_logs_best_apps_are_no_bots(cli, public_data):
    log = public_data / "real/talkingdata.csv"
    assert (
        cli("fit", log, "--label", "is_attributed", "--noise-out", "noise.csv", *SMALL).json["noise"]["sources"] == []
    )


def test_publishers_that_click_throughout_are_sources_though_many_users_share_them(cli, public_data):
    log = pd.read_csv(public_data / "real/avazu_first_hour.csv", dtype=str)
    chance = np.random.default_rng(0)
    rows = chance.random(len(log)) < 0.03
    log.loc[rows, "site_id"] = chance.choice(["farm1", "farm2", "farm3"], rows.sum())
    log.loc[rows, "click"] = np.where(chance.random(rows.sum()) < 0.85, "1", "0")
    log.to_csv("log.csv", index=False)
    noise = cli("fit", "log.csv", "--noise-out", "noise.csv", *SMALL).json["noise"]
    assert {source["value"] for source in noise["sources"]} == {"farm1", "farm2", "farm3"}
    assert len(flagged()) == rows.sum()


@pytest.mark.parametrize("rate", [0.05, 0.002])
@pytest.mark.parametrize(("burst", "warns"), [(slice(-300, None), True), (slice(30_000, 30_300), False)])
def test_a_final_burst_of_clicks_gives_a_warning(caplog, rate, burst, warns):
    chance = np.random.default_rng(0)
    clicks = chance.random(50_000) < rate
    clicks[burst] = True
    model = onlinectr.fit(pd.DataFrame({"click": clicks, "site": chance.integers(20, size=50_000)}), bits=12)
    assert len(model.summary["noise"]["stretches"]) == 1
    assert ("end with a burst of clicks" in caplog.text) == warns


def test_a_final_burst_in_a_hold_out_that_is_learned_gives_a_warning_too(cli):
    log = write("log.csv", np.where(np.arange(20_000) < 19_700, 0.05, 1), site=np.arange(20_000) % 7)
    assert "end with a burst" in cli("fit", log, "--denoise", *SMALL).err
    assert "end with a burst" not in cli("fit", log, "--holdout-last", 2000, *SMALL).err


def write(name, truth, **columns):
    labels = np.random.default_rng(0).random(len(truth)) < truth
    pd.DataFrame({"click": labels.astype(int), **columns}).to_csv(name, index=False)
    return name


@pytest.mark.parametrize("others", ["falling", "level"])
def test_the_first_position_is_no_bot(cli, others):
    position = np.arange(25_000) % 25 + 1
    truth = np.where(position == 1, 0.4, 0.15 / position if others == "falling" else 0.02)
    log = write("log.csv", truth, position=position, user_id=np.arange(25_000) // 25)
    noise = cli("fit", log, "--denoise", *SMALL).json["noise"]
    assert noise["sources"] == [] and noise["kept"] == "first"


@pytest.mark.parametrize("until", [17_000, 20_000])
def test_the_second_model_wins_whether_bots_stop_or_go_on(cli, until):
    log = Planted(simulated(20_000, 0.17, 1), 1)
    log.bots(range(until), 0.95)
    noise = cli("fit", log.write(Path("log.csv")), "--denoise", *SMALL).json["noise"]
    assert noise["sources_found"] == 10 and noise["kept"] == "second"
    assert noise["second"]["logloss"] < noise["first"]["logloss"]


def test_every_way_of_scoring_and_learning_uses_a_source_s_own_rate(cli):
    chance = np.random.default_rng(1)
    is_bot = chance.random(12_000) < 0.05
    ips = np.where(is_bot, "bot", np.char.add("ip", chance.integers(300, size=12_000).astype(str)))
    log = write("log.csv", np.where(is_bot, 0.9, 0.1), ip=ips, site=chance.choice(["a", "b"], 12_000))
    cli("fit", log, "--denoise", "--keep", "second", "--model", "m", *SMALL)
    model, rows = onlinectr.load("m"), [{"ip": "bot", "site": "a"}, {"ip": "ip1", "site": "a"}]
    bot, human = model.predict(rows)
    assert bot == pytest.approx(0.9, abs=0.03) and human < 0.2
    assert model.predict_one(rows[0]) == bot and list(model.rank({"site": "a"}, rows)) == [bot, human]
    assert list(map(Scorer(cli("export", "--model", "m").out).predict, rows)) == pytest.approx([bot, human], abs=1e-6)
    assert "flagged source" in cli("inspect", "--model", "m", log, "--explain", 2 + is_bot.argmax()).out

    for _ in range(50):
        model.learn_one(rows[0] | {"click": 0})
    model.learn([rows[0] | {"click": 0}] * 50)
    assert model.predict(rows) == pytest.approx([bot * is_bot.sum() / (is_bot.sum() + 100), human], rel=0.01)


def test_the_published_method_flatters_and_loses(cli, sample):
    noise = cli("fit", sample, "--holdout-day", 10, "--denoise", "--noise-threshold", 0.5, *SMALL).json["noise"]
    assert noise["kept"] == "first" and noise["second"]["logloss"] > 1.3 * noise["first"]["logloss"]
    assert noise["first"]["auc_unflagged"] > 0.95 > noise["first"]["auc"]


def test_without_a_holdout_the_last_tenth_decides_and_is_learned(cli, noisy):
    piped = cli("fit", "--denoise", "--keep", "first", "--model", "piped", *SMALL, stdin=noisy.read_bytes()).json
    assert piped["holdout"]["rows"] == 600 and piped["holdout"]["learned"]
    cli("fit", noisy, "--model", "plain", *SMALL)
    assert learned_state("piped") == learned_state("plain")


def test_a_full_spool_is_a_clear_error(noisy, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    done = subprocess.run(
        [*COMMAND, "fit", "--denoise"],
        input=noisy.read_bytes(),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)),
        capture_output=True,
    )
    assert done.returncode == 1 and b"TMPDIR" in done.stderr and not list(tmp_path.iterdir())


@pytest.mark.parametrize(("start", "keep"), [(19_000, []), (17_000, ["--keep", "second"])])
def test_an_outage_in_the_last_tenth_is_not_learned(cli, start, keep):
    log = Planted(simulated(20_000, 0.17, 1), 1)
    log.write(Path("genuine.csv"), range(18_000, 20_000))
    log.feed(range(start, 20_000), 0)
    result = cli("fit", log.write(Path("log.csv")), "--denoise", *keep, "--model", "m", *SMALL)
    assert "outage" in result.err and result.json["holdout"]["rows"] == 2000
    cli("fit", log.write(Path("before.csv"), range(start)), "--model", "exact", *SMALL)
    ours, exact = (cli("eval", "--model", name, "genuine.csv", "--json").json["holdout"] for name in ("m", "exact"))
    assert ours["calibration"] == pytest.approx(exact["calibration"], rel=0.05)
