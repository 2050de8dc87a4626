import contextlib
import copy
import gc
import gzip
import http.client
import json
import os
import pickle
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
import tracemalloc
import weakref
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

import onlinectr
from onlinectr.model import store
from onlinectr.serving.scoring.reloading import WatchedModel
from onlinectr.serving.scoring.request_form import MAX_BYTES, MAX_CANDIDATES
from onlinectr.serving.server.counters import ModelCounts
from onlinectr.serving.server.served import ServedModel
from tests.conftest import COMMAND

ODD = 'a "b"\\c\nd'  # a column's name
ROW = {"site": "s1", "ad": 3, "price": 2.5, ODD: "x"}


class Scorer:
    def __init__(self, process):
        self.process = process
        for line in process.stderr:
            if found := re.search(r"serving .* on (http://127\.0\.0\.1:(\d+))", line):
                self.url, self.port = found[1], int(found[2])
                return
        raise AssertionError("it did not start")

    def ask(self, path, body=None, method=None):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            body = json.dumps(body) if isinstance(body, dict) else body
            connection.request(method or ("GET" if body is None else "POST"), path, body)
            response = connection.getresponse()
            return response.status, (bytes.decode if path == "/metrics" else json.loads)(response.read())

    def metrics(self):
        samples = (one for family in text_string_to_metric_families(self.ask("/metrics")[1]) for one in family.samples)
        return {(one.name.removeprefix("onlinectr_"), *list(one.labels.values())[1:]): one.value for one in samples}

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=60)


@contextlib.contextmanager
def serving(model, *words, program=COMMAND):
    command = [*program, "serve", "--model", model, "--port", "0", *words]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield Scorer(process)
        finally:
            process.terminate()


def until(condition):
    deadline = time.monotonic() + 200
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """Two with different columns and learners."""
    folder = tmp_path_factory.mktemp("models")
    rows = [
        {"click": n * n % 7 % 2, "site": f"s{n % 5}", "ad": n % 11, "price": n % 9 / 2, ODD: "x"} for n in range(900)
    ]
    onlinectr.fit(rows, bits=14, numeric="price").save(folder / "a")
    onlinectr.fit([row | {"new": 1} for row in rows], bits=12, learner="ftrl", ignore="site").save(folder / "b")
    return folder


@pytest.fixture(scope="module")
def scorer(models):
    with serving(models / "a") as scorer:
        yield scorer


@pytest.mark.lowest
def test_it_answers_as_python_does(scorer, models):
    model, ads = onlinectr.load(models / "a"), [{"ad": n} for n in range(70)]
    name = scorer.ask("/model")[1]["id"]
    for body, expected in [
        ({"context": ROW, "candidates": ads}, model.rank(ROW, ads)),
        ({"context": ROW}, model.predict([ROW])),
        ({"candidates": [ROW], "seed": None, "explore": False}, model.predict([ROW])),
        ({"context": ROW, "candidates": []}, []),
        ("\ufeff".encode() + json.dumps({"context": ROW}, indent=2).encode() + b"\r\n", model.predict([ROW])),
        (iter([b'{"context": {"ad"', b": 3}}"]), model.predict([{"ad": 3}])),
        ({"context": ROW, "candidates": [{"pad": "x" * 500}] * MAX_CANDIDATES}, model.rank(ROW, [{}] * MAX_CANDIDATES)),
    ]:
        assert scorer.ask("/predict", body) == (200, {"probabilities": pytest.approx(expected), "model": name})
    request = {"context": ROW, "candidates": ads, "explore": True}
    samples = [scorer.ask("/predict", request | {"seed": seed})[1]["samples"] for seed in (5, 6, None, None)]
    assert samples[0] == pytest.approx(model.explore(ROW, ads, seed=5).samples) and len(set(map(tuple, samples))) == 4
    assert scorer.ask("/healthz") == (200, {"ready": True, "model": name})


@pytest.mark.lowest
def test_bad_requests(scorer):
    for body, status, message in [
        (b"", 400, "not JSON"),
        (b'{"context": {"ad": 1}', 400, "not JSON"),
        (b'{"context": {"ad": "a\nb"}}', 400, "not JSON"),
        (b"\xff\x00", 400, "not JSON"),
        (b"[]", 400, "not a JSON object"),
        (b'{"context": {}, "context": {}}', 400, "twice"),
        ({}, 400, "neither"),
        (gzip.compress(b"{}"), 400, "Is it compressed?"),
        ({"context": {"features": ROW}}, 400, "none of the keys"),
        ({"context": ROW, "models": ["a"]}, 400, "one model has no name"),
        ({"\x1b<b>": 1}, 400, r"no key '\x1b<b>'"),
        ({"context": []}, 400, "context must be an object"),
        ({"candidates": {}}, 400, "candidates must be a list"),
        ({"candidates": [{}, 1]}, 400, "candidate 2 is not an object"),
        ({"context": {}, "explore": "yes"}, 400, "explore must be true or false"),
        *(({"context": {}, "seed": seed}, 400, "seed must be an integer") for seed in (-1, 1.5, 2**64, True, [1])),
        (b'{"context": {"price": "\xff\\ud800"}}', 400, "context: price: "),
        ({"candidates": [{}] * 99 + [{"price": "much"}]}, 400, "candidate 100: price: 'much' is not a number"),
        (b'{"context": {"a": ' + b"[" * 100_000, 400, "deeper than the limit of 32"),
        ({"candidates": [{}] * (MAX_CANDIDATES + 1)}, 413, "more candidates than the limit"),
        (b" " * (MAX_BYTES + 1), 413, "longer than the limit"),
        (iter([b" " * (1 << 20)] * 9), 413, "longer than the limit"),
    ]:
        found, answer = scorer.ask("/predict", body)
        assert found == status and message in answer["error"], answer
    assert [scorer.ask(*words)[0] for words in (["/predict"], ["/model", b"{}"], ["/%ff"])] == [405, 405, 404]
    for text, status in [
        (b"POST /predict HTTP/1.1\r\nContent-Length: 99999999999\r\n\r\n", b"413"),
        (b"GET /healthz HTTP/1.1\r\nA: " + b"a" * 65_520, b"400"),
        (b"POST /predict HTTP/1.1\r\nContent-Encoding: gzip\r\n\r\n", b"415"),
        (b"nonsense\r\n\r\n", b"400"),
    ]:
        with scorer.connect() as connection:
            connection.sendall(text)
            assert connection.recv(100).split()[1] == status
    assert scorer.ask("/predict", {"context": ROW})[0] == 200


@pytest.mark.lowest
def test_an_offer_to_upgrade_is_declined(scorer):
    body = json.dumps({"context": ROW}).encode()
    head = b"POST /predict HTTP/1.1\r\nConnection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AA\r\n"
    whole = head + b"Content-Length: %d\r\n\r\n%s" % (len(body), body)
    chunked = head + b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n" % (len(body), body)
    with scorer.connect() as connection:
        for request in whole, chunked, whole:
            connection.sendall(request)
            response = http.client.HTTPResponse(connection)
            response.begin()
            assert (response.status, json.load(response)) == scorer.ask("/predict", body)


@pytest.mark.parametrize("program", ["javac", "curl"])
def test_clients_that_offer_http2(scorer, program):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")
    url, body = f"{scorer.url}/predict", json.dumps({"context": ROW})
    commands = {
        "javac": ["java", "-XX:TieredStopAtLevel=1", Path(__file__).with_name("Client.java"), url, body],
        "curl": ["curl", "-s", "--noproxy", "*", "--http2", "-w", "\\n", "-d", body, url, url],
    }
    answers = subprocess.check_output(commands[program]).splitlines()
    assert list(map(json.loads, answers)) == [scorer.ask("/predict", body)[1]] * 2


@pytest.mark.lowest
def test_silent_clients_are_timed_out_also_while_it_stops(models):
    hasty = "from onlinectr.serving.server import protocol; protocol.REQUEST_SECONDS = 1; import onlinectr.__main__"
    head = b"POST /predict HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 20\r\n\r\n"
    with serving(f"b={models / 'b'}", program=[sys.executable, "-c", hasty]) as scorer:
        with scorer.connect() as idle, scorer.connect() as silent, scorer.connect() as slow:
            idle.sendall(b"GET /healthz HTTP/1.1\r\n\r\n")
            slow.sendall(head[:20])
            assert silent.recv(100) == b"" and b" 408 " in slow.recv(100)
            idle.sendall(b"GET /healthz HTTP/1.1\r\nConnection: close\r\n\r\n")
            assert idle.makefile("rb").read().count(b'"models":{"b":') == 2
        with scorer.connect() as bodiless:
            bodiless.sendall(head)
            assert b" 100 " in bodiless.recv(100)
            scorer.process.terminate()
            assert b" 408 " in bodiless.recv(100)
        assert scorer.process.stderr.read() == "" and scorer.process.wait(60) == 0


def test_it_awaits_the_first_checkpoint_and_a_new_worker_gets_the_newest_good_one(models, tmp_path):
    live = tmp_path / "live"
    command = [*COMMAND, "serve", "--model", live, "--port", "0", "--workers", "2"]
    with store.writing(live), subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert "waiting for the first checkpoint" in process.stderr.readline()
            os.replace(shutil.copy(models / "a", tmp_path / "next"), live)
            scorer = Scorer(process)
            until(lambda: len(workers_of(process)) == 2)
            os.replace(shutil.copy(models / "b", tmp_path / "next"), live)
            until(lambda: scorer.metrics()["model_loads_total", "loaded"] == 3)
            time.sleep(1)
            live.unlink()
            for worker in workers_of(process):
                os.kill(worker, signal.SIGKILL)
            next(line for line in process.stderr if "starting another" in line)
            assert scorer.ask("/model")[1]["learners"] == ["ftrl"]
        finally:
            process.terminate()


def workers_of(process):
    children = Path(f"/proc/{process.pid}/task/{process.pid}/children")
    if not children.exists():
        pytest.skip("this system doesn't list a process's children")
    return list(map(int, children.read_text().split()))


def test_a_client_in_node_gets_what_predict_gives(cli, sample, samples):
    if not shutil.which("node"):
        pytest.skip("Node is not installed")
    assert cli("fit", sample, "--model", "m", "--bits", 16).status == 0
    log = samples / "avazu_like_unlabelled.csv"
    expected = [float(line.split(",")[1]) for line in cli("predict", log, "--model", "m").out.splitlines()[1:]]
    with serving("m") as scorer:
        found = subprocess.check_output(["node", Path(__file__).with_name("client.mjs"), scorer.url, log])
    assert len(expected) == 500 and list(map(float, found.split())) == pytest.approx(expected, abs=1e-6)


def test_checkpoints_are_taken_up_and_damaged_ones_passed_over(models, tmp_path):
    live, answers, done = shutil.copy(models / "a", tmp_path / "live"), set(), threading.Event()
    checkpoints = {name: store.load_checkpoint(models / name) for name in "ab"}
    expected = {(checkpoints[n].id, round(onlinectr.load(models / n).predict_one(ROW), 5)) for n in "ab"}
    with serving(live) as scorer:

        def ask():
            while not done.wait(0.002):
                status, answer = scorer.ask("/predict", {"context": ROW})
                answers.add((answer["model"], round(answer["probabilities"][0], 5)) if status == 200 else status)

        (asker := threading.Thread(target=ask, daemon=True)).start()
        whole = (models / "b").read_bytes()
        for count, damaged in enumerate([whole[:-9], whole[:-9] + b"x" * 9, None], 1):
            live.write_bytes(damaged) if damaged else live.unlink()
            until(lambda count=count: scorer.metrics()["model_loads_total", "failed"] >= count)
            assert "going on with the model before" in scorer.process.stderr.readline()
        assert scorer.ask("/model")[1]["id"] == checkpoints["a"].id
        live.write_bytes(whole)
        until(lambda: len(answers) > 1)
        assert asker.is_alive()
        done.set(), asker.join()
        described = scorer.ask("/model")[1]
    assert answers == expected and described["learners"] == ["ftrl"] and described["rows"] == 900
    assert "new" in described["columns"]["categorical"] and 0 <= described["age_seconds"] < 300


def test_a_replaced_model_is_freed_without_the_collector(models):
    served = ServedModel(ModelCounts(1), store.load_checkpoint(models / "a"))
    served.answer(b'{"candidates": [{}], "explore": true}', served.request.read)
    buffers = [weakref.ref(served.table.base), weakref.ref(served.prepared.request.data)]
    gc.disable()
    try:
        del served
        assert [buffer() is None for buffer in buffers] == [True, True]
    finally:
        gc.enable()


def test_a_damaged_file_is_freed_without_the_collector(models, tmp_path):
    live = Path(shutil.copy(models / "a", tmp_path / "live"))
    watched = WatchedModel(str(live), lambda checkpoint: checkpoint.id)
    live.write_bytes(live.read_bytes()[:-9] + b"x" * 9)
    gc.disable(), tracemalloc.start()
    try:
        assert watched.newest() == watched.current
        assert tracemalloc.get_traced_memory()[0] < live.stat().st_size / 4
    finally:
        gc.enable(), tracemalloc.stop()


def test_workers_share_their_metrics_and_finish_their_requests(models):
    with serving(models / "a", "--workers", "2") as scorer:
        for n in range(40):
            scorer.ask("/predict", {"context": {"site": "s1", ODD: "new"}, "candidates": [{"ad": n % 11}] * 3})
        scorer.ask("/predict", b"")
        metrics = scorer.metrics()
        assert [metrics["requests_total", status] for status in ("200", "400")] == [40, 1]
        assert metrics["request_duration_seconds_bucket", "+Inf"] == metrics["request_duration_seconds_count",] == 41
        assert metrics["scored_rows_total",] == 120 and metrics["model_age_seconds",] >= 0
        rates = {name: [metrics[f"column_{kind}_rate", name] for kind in ("missing", "unseen")] for name in ROW}
        assert rates == {"site": [0, 0], "ad": [0, 0], "price": [1, 0], ODD: [0, 1]}

        body = json.dumps({"context": ROW}).encode()
        with scorer.connect() as slow:
            slow.sendall(b"POST /predict HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: %d\r\n\r\n" % len(body))
            assert b" 100 " in slow.recv(100)
            scorer.process.terminate()
            until(lambda: is_closed(scorer.port))
            slow.sendall(body)
            assert b"probabilities" in slow.makefile("rb").read()
        assert scorer.process.wait(60) == 0


def is_closed(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) != 0


def test_it_does_not_start_without_a_model_or_a_port(cli, models, scorer):
    assert "can't read none" in cli("serve", "--model", "none", "--port", 0).err
    result = cli("serve", "--model", models / "a", "--port", scorer.port)
    assert result.status == 1 and f"can't listen on 127.0.0.1, port {scorer.port}" in result.err


def test_python_reloads_too(models, tmp_path):
    live = shutil.copy(models / "a", tmp_path / "live")
    model, expected = onlinectr.load(live, watch=True), onlinectr.load(models / "b").predict_one(ROW)
    copies = [pickle.loads(pickle.dumps(model)), copy.deepcopy(model)]
    assert [one.predict_one(ROW) for one in copies] == [model.predict_one(ROW)] * 2 != [expected] * 2
    shutil.copy(models / "b", live)
    until(lambda: all(one.rank(ROW, [{}]).item() == expected for one in (model, *copies)))
    for learn in model.learn_one, lambda row: model.learn([row]):
        with pytest.raises(onlinectr.UsageError, match="can't learn"):
            learn(ROW | {"click": 1})
    model = copies = learn = None
    gc.collect()
    until(lambda: all(thread.name != "reloader" for thread in threading.enumerate()))
