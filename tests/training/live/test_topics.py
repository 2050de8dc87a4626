"""`fit --follow kafka://`, against librdkafka's mock broker."""

import contextlib
import json
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from onlinectr.logs.kafka import topic
from onlinectr.model import checkpoints
from tests.conftest import COMMAND
from tests.simulators.brokers import START, MockCluster, as_csv, as_json, as_wabbit, impression
from tests.training.live.following import catch_up, learned

FTRL = "--learner", "ftrl"


@pytest.fixture
def cluster():
    with contextlib.closing(MockCluster()) as cluster:
        yield cluster


def learned_ids():
    return list(map(int, learned()))


@pytest.mark.parametrize("written", [pytest.param(as_json, marks=pytest.mark.lowest), as_csv, as_wabbit])
def test_a_topic_teaches_what_a_file_does_across_restarts(cli, cluster, written):
    url, header = cluster.topic("t", 1 if written is as_wabbit else 4), ["id,ts,site,ad,click"] * (written is as_csv)
    cluster.send("t", 0, header)
    for rows in range(1200), range(1200, 2000):
        cluster.spread("t", written(rows), 1 if written is as_wabbit else 4)
        summary = catch_up(cli, *FTRL, "--metrics-file", "m.prom", log=url).json
    Path("log").write_text("\n".join([*header, *written(range(2000))]))
    assert summary["progressive"] == cli("fit", "log", *FTRL, "--bits", 12, "--json").json["progressive"]
    assert summary["topics"]["t"]["lag"] == 0 and 'topic="t",partition="0"} 0' in Path("m.prom").read_text()


def test_kills_while_four_partitions_are_written(cli, cluster):
    """bench/topics.py does the same with 50 kills."""
    url, done, written = cluster.topic("t"), threading.Event(), [0]

    def write():
        while not done.wait(0.02):
            cluster.spread("t", as_json(range(written[0], written[0] + 51)))
            written[0] += 51

    words = "fit", "--follow", url, *FTRL, "--model", "m", "--bits", "12", "--predictions", "p.csv", "--json"
    writer = threading.Thread(target=write)
    writer.start()
    try:
        for lines in 3, 8:
            command = [*COMMAND, *words, "--checkpoint-every", "0.1", "--status-every", "0"]
            with subprocess.Popen(command, stdout=subprocess.PIPE) as follower:
                assert all(follower.stdout.readline() for _ in range(lines))
                follower.kill()
    finally:
        done.set()
        writer.join()
    assert Path("m").exists()
    summary = catch_up(cli, log=url).json
    assert sorted(learned_ids()) == list(range(written[0]))
    assert (summary["rows"]["trained"], summary["progressive"]["clicks"]) == (written[0], -(-written[0] // 5))


def test_a_rollback_is_exact_and_the_model_has_no_credentials(cli, cluster):
    url = cluster.topic("t")
    Path("k").write_text("sasl.username=hunter2\nsasl.password=hunter2\n")
    words = *FTRL, "--keep-checkpoints", 5, "--kafka-config", "k"
    for rows in range(1000), range(1000, 3000):
        cluster.spread("t", as_json(rows))
        first = catch_up(cli, *words, log=url)
    predictions = Path("p.csv").read_bytes()
    shutil.copy(checkpoints.kept("m")[0], "m")
    assert catch_up(cli, *words, log=url).json["progressive"] == first.json["progressive"]
    assert Path("p.csv").read_bytes() == predictions
    assert not any(b"hunter2" in file.read_bytes() for file in Path().rglob("*") if file.is_file() and file.name != "k")


def test_a_topic_of_clicks(cli, cluster):
    urls = cluster.topic("shown"), cluster.topic("clicked", 2)
    words = *FTRL, "--clicks", urls[1], "--join-on", "id", "--wait", 100
    cluster.send("clicked", 1, ["id,click_time"])
    for rows in range(1500), range(1500, 3000):
        cluster.spread("shown", [json.dumps(impression(row) | {"click": None}) for row in rows])
        cluster.spread("clicked", [f"{row},{START + row + 30}" for row in rows if row % 5 == 0], 2)
        summary = catch_up(cli, *words, log=urls[0]).json
        assert learned_ids() == list(range(rows.stop - 101))
        assert summary["progressive"]["clicks"] == (rows.stop - 100) // 5
        cluster.send("clicked", 0, [b"\0"])
        assert catch_up(cli, *words, log=urls[0]).json["progressive"] == summary["progressive"]


def test_an_empty_topic_is_not_called_missing(cli, cluster):
    assert "has no row to train on" in cli("fit", "--follow", cluster.topic("empty"), "--idle-exit", 0).err


def test_refusals(cli, cluster, monkeypatch):
    monkeypatch.setattr(topic, "REQUEST_SECONDS", 0.3)
    url = cluster.topic("t")
    cluster.spread("t", as_json(range(100)))
    assert "only `fit --follow`" in cli("fit", url).err
    catch_up(cli, *FTRL, log=url)
    cluster.call("broker_set_down", 1)
    away = cli("fit", "--follow", url, "--model", "m", "--idle-exit", 0)
    assert away.status == 1 and f"can't read {url}" in away.err
    monkeypatch.setitem(sys.modules, "onlinectr.training.live.topic_source", None)
    assert "pip install 'onlinectr[kafka]'" in cli("fit", "--follow", url).err
