import os
import random
import shutil
from pathlib import Path

import pytest

from onlinectr.logs.formats import blocks
from onlinectr.model import store
from onlinectr.training.join import journal, matching
from tests.simulators.service import START, TwoLogs
from tests.training.live.following import HEADER, ROWS, append, catch_up, ids, learned

LOG, CLICKS = Path("live.log"), Path("clicks.log")
JOIN = "--clicks", CLICKS, "--join-on", "id", "--wait", "5m"
TWO = TwoLogs([HEADER, *ROWS], wait=300)
RIPE = len(ROWS) - 301


def write(impressions=TWO.impressions, clicks=TWO.clicks):
    LOG.write_bytes(b"".join(impressions))
    CLICKS.write_bytes(b"".join(clicks))


def labelled_predictions(cli):
    Path("labelled.csv").write_bytes(b"".join(TWO.labelled[: 1 + RIPE]))
    assert not cli("fit", "labelled.csv", "--bits", 12, "--predictions", "once.csv").status
    return Path("once.csv").read_bytes()


def test_a_join_learns_what_the_labelled_log_teaches(cli):
    write()
    result = cli("fit", LOG, *JOIN, "--bits", 12, "--predictions", "p.csv", "--model", "m", "--json")
    assert (result.json["rows"]["trained"], result.json["rows"]["skipped"]) == (RIPE, 301)
    assert Path("p.csv").read_bytes().startswith(labelled_predictions(cli))
    assert cli("predict", "--model", "m", LOG).out.startswith("id,click\n")
    piped = cli("fit", *JOIN, "--bits", 12, "--json", stdin=LOG.read_bytes())
    assert piped.metrics == result.metrics


def test_impressions_wait_through_restarts(cli, monkeypatch):
    monkeypatch.setattr(journal.Journal, "segment_bytes", 10_000)
    write(TWO.impressions[:1], TWO.clicks[:1])
    written = 0
    for begin, end in ((0, 1100), (1100, 1150), (1150, 1151), (1151, 5000), (5000, 7900), (7900, 8000)):
        due = sum(moment < START + end for moment in TWO.click_times)
        append(CLICKS, b"".join(TWO.clicks[1 + written : 1 + due]))
        append(LOG, b"".join(TWO.impressions[1 + begin : 1 + end]))
        written, summary = due, catch_up(cli, *JOIN).json
        assert (summary["rows"]["trained"], summary["join"]["waiting_impressions"]) == (end - 301, 301)
    assert Path("p.csv").read_bytes() == labelled_predictions(cli)
    assert len(list(Path("m.state/waiting").iterdir())) <= 2
    assert ROWS[-1].split(b",")[0] not in Path("m").read_bytes()


def test_late_doubled_orphan_and_bad_clicks_are_counted(cli):
    name = [row.split(b",")[0] for row in ROWS]
    times = {name[10]: [10, 20], name[20]: [320], name[30]: [331], b"nobody": [50], b"": [60], name[40]: [39]}
    write(clicks=[b"id,ts,click_time\n", *(b"%s,0,%d\n" % (key, START + t) for key in times for t in times[key])])
    summary = catch_up(cli, *JOIN).json
    counts = {"clicks": 7, "matched": 3, "late": 1, "doubled": 1, "orphan": 1, "rejected": 1}
    assert summary["join"].items() >= counts.items() and summary["progressive"]["clicks"] == 3
    append(CLICKS, b"%s,0,%d\n" % (name[50], START + 51))
    assert catch_up(cli, *JOIN).json["join"]["late"] == 2


def test_nothing_is_learned_until_the_click_log_is_there(cli):
    LOG.write_bytes(b"".join(TWO.impressions))
    result = catch_up(cli, *JOIN)
    assert result.json["rows"]["read"] == 0 and "wait until clicks.log is there" in result.err
    write()
    catch_up(cli, *JOIN)
    assert Path("p.csv").read_bytes() == labelled_predictions(cli)


def test_a_long_row_and_a_second_header_among_the_first_clicks_stop_nothing(cli):
    turned = [b",".join(line.strip().split(b",")[::-1]) + b"\n" for line in TWO.clicks[:1] + TWO.clicks[20:]]
    write(clicks=[*TWO.clicks[:10], b"x" * 1_100_000 + b"\n", *TWO.clicks[10:20], *turned])
    assert catch_up(cli, *JOIN).json["join"]["rejected"] == 1
    assert Path("p.csv").read_bytes() == labelled_predictions(cli)


def test_lost_waiting_impressions_are_reported(cli):
    write(TWO.impressions[:2001])
    catch_up(cli, *JOIN)
    shutil.rmtree("m.state/waiting")
    write()
    assert "301 waiting impressions are lost" in catch_up(cli, *JOIN).err
    assert learned() == ids((0, 1699), (2000, RIPE))
    assert "waiting for clicks" in cli("fit", "--follow", LOG, "--model", "m").err


def test_a_restored_model_takes_no_other_runs_impressions_for_its_own(cli):
    write(TWO.impressions[:2001])
    catch_up(cli, *JOIN)
    backup = Path("m").read_bytes()
    write(TWO.impressions[:1] + TWO.impressions[3001:6001])
    catch_up(cli, *JOIN, "--overwrite")
    Path("m").write_bytes(backup)
    os.remove("p.csv")
    write()
    assert "301 waiting impressions are lost" in catch_up(cli, *JOIN).err
    assert learned() == ids((2000, RIPE))


def test_disorder_and_wild_times_change_no_label(cli, monkeypatch):
    """Against a dictionary, with small blocks and a table that forgets soon."""
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 1 << 14)
    monkeypatch.setattr(matching, "REMEMBERED", 100)
    chance = random.Random(0)
    shown = {name: START + name + chance.randint(-200, 200) for name in range(30_000)}
    shown[5000] += 10**8
    clicked = {name: moment + chance.randint(0, 400) for name, moment in shown.items() if chance.random() < 0.2}
    clicked |= {f"orphan{name}": START + 10 * name for name in range(3000)}
    order = sorted(clicked, key=lambda name: clicked[name] + chance.randint(0, 100))
    order.insert(100, "wild")
    clicked["wild"] = START + 10**8
    clicked.pop(5000, None)
    LOG.write_text("id,time,site\n" + "".join(f"{name},{moment},s{name % 7}\n" for name, moment in shown.items()))
    append(LOG, b"last,%d,s0\n" % (START + 31_000))
    CLICKS.write_text("id,time\n" + "".join(f"{name},{clicked[name]}\n" for name in order if name in clicked))
    expected = sum(name in clicked and clicked[name] <= moment + 300 for name, moment in shown.items())
    summary = cli("fit", LOG, *JOIN, "--bits", 12, "--json").json
    assert (summary["rows"]["trained"], summary["progressive"]["clicks"]) == (29_999, expected)
    assert catch_up(cli, *JOIN).json["progressive"] == summary["progressive"]


def test_a_log_far_out_of_order_is_refused(cli):
    header, *rows = TWO.impressions
    write([header, *rows[6000:], *rows[:6000], rows[-1].replace(b",1700", b",1701", 1)])
    assert "sort the log by time" in cli("fit", LOG, *JOIN).err


def test_a_label_in_the_impression_log_is_no_feature(cli):
    write(TWO.labelled)
    assert not cli("fit", LOG, *JOIN, "--bits", 12, "--predictions", "p.csv", "--model", "m").status
    assert "click" not in store.load("m").schema.features
    assert Path("p.csv").read_bytes().startswith(labelled_predictions(cli))


@pytest.mark.parametrize("spell", [lambda hour: f"141021{hour:02}", lambda hour: f"2014-10-21 {hour:02}:00:00"])
def test_times_coarser_than_the_wait_are_refused(cli, spell):
    LOG.write_text("id,hour,site\n" + "".join(f"{row},{spell(row // 100)},a\n" for row in range(2000)))
    CLICKS.write_text(f"id,hour\n5,{spell(0)}\n")
    assert "only to the hour" in cli("fit", LOG, *JOIN).err
    assert "only to the hour" in cli("fit", "--follow", LOG, *JOIN, "--idle-exit", 0).err
    assert cli("fit", LOG, *JOIN, "--wait", "1h", "--json").json["progressive"]["clicks"] == 1


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--clicks clicks.log", "needs --join-on"),
        ("--clicks clicks.log --join-on id --cluster local", "--cluster can't be used with --clicks"),
        ("--wait 1m", "needs --clicks"),
        ("--clicks clicks.log --join-on nothing", "'nothing' for --join-on"),
        ("--clicks clicks.log --join-on site_id", "that of --join-on"),
        ("--clicks clicks.log --join-on id --click-time when", "that of --click-time"),
        ("--clicks clicks.log --join-on id --ignore time", "time of each impression"),
        ("--clicks clicks.log --join-on id --weight C1", "can't be used with --clicks"),
        ("--clicks clicks.log --join-on id --predictions clicks.log", "also an input"),
    ],
)
def test_refusals(cli, words, message):
    write()
    result = cli("fit", LOG, *words.split())
    assert result.status and message in result.err, result.err
