"""On two worker processes of this machine, on loopback."""

import contextlib
import gzip
import os
import pickle
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
from distributed import Client

from onlinectr.logs.reading.reader import Reader
from onlinectr.logs.sources.logs import logs_at
from onlinectr.options.reading import Layout, Roles
from onlinectr.training.cluster import cluster_reader as reading
from onlinectr.training.cluster import tasks as chunks
from onlinectr.training.cluster.connection import local_cluster
from onlinectr.training.cluster.tasks import SharedModel
from tests.simulators.simulation import Simulation

SMALL = "--bits", 16


@pytest.fixture(scope="module")
def cluster():
    with local_cluster() as cluster:
        yield cluster


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    """Three files, the first of three chunks, with a bad row and a URL among them."""
    folder = tmp_path_factory.mktemp("logs")
    header, *lines = b"".join(map(bytes, Simulation(420_000).text())).splitlines(keepends=True)
    lines[200_000] = b"1,2,3\n"
    (folder / "a.csv").write_bytes(b"".join([header, *lines[:400_000]]))
    (folder / "b.csv.gz").write_bytes(gzip.compress(b"".join([header, *lines[400_000:410_000]]), 1))
    (folder / "c.csv").write_bytes(b"".join([header, *lines[410_000:]]))
    return [folder / "a.csv", folder / "b.csv.gz", f"file://{folder}/c.csv"]


def everything(cli, logs, *options):
    """What each command gives."""
    fit = cli(
        "fit",
        *logs,
        "--holdout-day",
        10,
        "--model",
        "m",
        "--overwrite",
        "--predictions",
        "p",
        "--json",
        *SMALL,
        *options,
    )
    predicted = cli("predict", "--model", "m", *logs, "--uncertainty", *options)
    evaluated = cli("eval", "--model", "m", *logs, "--by", "C1", "--json", *options)
    assert predicted.status == 0 and "line 200002" in predicted.err
    return fit.metrics, Path("m").read_bytes(), Path("p").read_bytes(), predicted.out, evaluated.metrics


def kill_a_worker(cluster):
    for nanny in cluster.workers.values():
        if nanny.pid and psutil.pid_exists(nanny.pid):
            return os.kill(nanny.pid, signal.SIGKILL)
    raise AssertionError("no worker is alive")


def test_results_are_those_of_one_process_even_if_workers_die(cli, cluster, logs, monkeypatch):
    alone = everything(cli, logs)
    assert everything(cli, logs, "--cluster", cluster.scheduler_address) == alone
    take, killed = reading.Chain.__iter__, []

    def take_and_kill(chain):
        for number, event in enumerate(take(chain)):
            if number == 3 and chain.priority == 0:
                killed.append(kill_a_worker(cluster))
            yield event

    monkeypatch.setattr(reading.Chain, "__iter__", take_and_kill)
    assert everything(cli, logs, "--cluster", cluster.scheduler_address) == alone
    assert len(killed) == 3


def test_tune_splits_its_settings(cli, cluster, sample, monkeypatch):
    words = "tune", sample, "--holdout-day", 10, "--json", *SMALL
    alone = cli(*words).metrics
    submit, alive = Client.submit, Path("alive").resolve()
    alive.touch()

    def submit_fatally(client, task, *arguments, **options):
        def kill_the_first_worker(*arguments):
            with contextlib.suppress(FileNotFoundError):
                alive.unlink()
                os.kill(os.getpid(), signal.SIGKILL)
            return task(*arguments)

        return submit(client, kill_the_first_worker, *arguments, **options)

    monkeypatch.setattr(Client, "submit", submit_fatally)
    assert cli(*words, "--cluster", cluster.scheduler_address).metrics == alone
    assert not alive.exists()
    cluster.wait_for_workers(len(cluster.workers))


def test_a_chunk_that_lost_its_reader_goes_on_with_the_same_rows(logs, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_CELLS", 24 * 3001)
    (log,) = logs_at([logs[1]])
    reader = Reader([log], Layout(), Roles())
    job, chunk, pieces = chunks.Job(Layout(), reader.schema, True, False), chunks.Chunk(), []
    while not chunk.ended:
        chunk = pickle.loads(pickle.dumps(chunks.next_chunk(chunk, log, job, None)))
        pieces += [event.batch for event in chunk.events if isinstance(event, chunks.Piece)]
    assert len(pieces) == 4
    assert np.array_equal(*(np.concatenate([batch.hashes for batch in batches]) for batches in (pieces, reader)))


def test_a_local_cluster_stays_on_loopback(cluster):
    processes = [psutil.Process(), *(psutil.Process(nanny.pid) for nanny in cluster.workers.values() if nanny.pid)]
    listening = [one for process in processes for one in process.net_connections() if one.status == "LISTEN"]
    assert {one.laddr.ip for one in listening} == {"127.0.0.1"}


def test_a_workers_error_names_its_file(cli, cluster, logs):
    Path("half.gz").write_bytes(logs[1].read_bytes()[:-100])
    result = cli("fit", logs[1], "half.gz", "--cluster", cluster.scheduler_address, *SMALL)
    assert result.status == 1 and "half.gz is cut short" in result.err


def test_an_unreachable_cluster_is_a_clear_error(cli, sample):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))  # held, and never listened on
        result = cli("fit", sample, "--cluster", f"tcp://127.0.0.1:{ours.getsockname()[1]}", *SMALL)
    assert result.status == 1 and "can't reach the cluster" in result.err


def test_a_scheduler_without_onlinectr_is_named(cli, sample):
    program = (
        "import sys; sys.modules['onlinectr'] = None; from distributed import LocalCluster\n"
        "where = {'dashboard': False, 'dashboard_address': '127.0.0.1:0'}\n"
        "with LocalCluster(n_workers=0, host='127.0.0.1', scheduler_kwargs=where) as cluster:\n"
        "    print(cluster.scheduler_address, flush=True); sys.stdin.read()"
    )
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as scheduler:
        result = cli("fit", sample, "--cluster", scheduler.stdout.readline().decode().strip(), *SMALL)
    assert result.status == 1 and "the scheduler at" in result.err


def test_a_script_without_a_main_guard_is_told_so(sample, tmp_path):
    (script := tmp_path / "script.py").write_text(f"import onlinectr; onlinectr.fit({str(sample)!r}, cluster='local')")
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert done.returncode == 1 and "a script must keep its work under" in done.stderr


def test_a_pipe_is_refused(cli, sample):
    assert cli("fit", "--cluster", "local", stdin=sample.read_bytes()).status == 2


def test_local_workers_leave_ctrl_c_to_the_command(cluster):
    with Client(cluster) as client:
        blocked = client.run(lambda: signal.SIGINT in signal.pthread_sigmask(signal.SIG_BLOCK, []))
    assert blocked and all(blocked.values())
    assert signal.SIGINT not in signal.pthread_sigmask(signal.SIG_BLOCK, [])


def test_a_shared_model_can_move_to_another_worker_after_it_has_been_used(cli, sample):
    cli("fit", sample, "--bits", 12, "--learner", "ftrl", "--model", "m")
    shared = SharedModel(Path("m").read_bytes())
    schema = shared.model.schema
    assert pickle.loads(pickle.dumps(shared)).model.schema == schema
