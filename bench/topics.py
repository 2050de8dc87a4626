"""Kafka topics on librdkafka's mock broker, which runs in this process and shares the machine's cores."""

import contextlib
import itertools
import json
import random
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import click

from bench.harness import log, onlinectr, run, table
from bench.paths import converted
from tests.simulators.brokers import MockCluster, as_json

PARTITION_ROWS = 60_000  # that the mock has room for, compressed
BARE_LOOP = """
import sys, time
from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition
address, topic, partitions, left = *sys.argv[1:3], *map(int, sys.argv[3:])
consumer = Consumer({"bootstrap.servers": address, "group.id": "bare", "fetch.queue.backoff.ms": 10})
consumer.assign([TopicPartition(topic, partition, OFFSET_BEGINNING) for partition in range(partitions)])
began = time.perf_counter()
while left:
    left -= len([message.value() for message in consumer.consume(min(left, 10_000), 1)])
print(time.perf_counter() - began)
"""


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@click.option("--rows", default=2_000_000, show_default=True)
@click.option("--form", "forms", type=click.Choice(["jsonl", "csv", "vw"]), multiple=True, help="[default: all]")
def backlog(rows: int, forms: tuple[str, ...]) -> None:
    """Messages a second from start to end, less the time of a run over 2,000, beside a bare consumer loop."""
    lines = []
    for form in forms or ("jsonl", "csv", "vw"):
        file = converted(log(rows), form) if form == "jsonl" else log(rows, form=form.replace("csv", "log"))
        sizes, partitions = {"tiny": 2000, "half": rows // 2, "all": rows}, -(-rows // PARTITION_ROWS)
        with contextlib.closing(MockCluster(**{"compression.type": "zstd", "linger.ms": 500})) as cluster:
            urls = {name: filled(cluster, name, file, size, partitions) for name, size in sizes.items()}
            bare = float(run([sys.executable, "-c", BARE_LOOP, cluster.address, "all", partitions, rows]).stdout)
            for name, options in {"default": (), "ftrl": ("--learner", "ftrl")}.items():
                words = "--idle-exit", 0, "--json", "--status-every", "1h", *options
                _, tiny, half, whole = (run(onlinectr("fit", "--follow", urls[one], *words)) for one in ("tiny", *urls))
                assert f'"read":{rows},' in whole.stdout.replace(" ", ""), "the mock dropped messages"
                rates = rows / (whole.seconds - tiny.seconds), rows / bare
                lines.append([form, name, *(f"{rate:,.0f}" for rate in rates), f"{half.mib:.0f}", f"{whole.mib:.0f}"])
    table(["messages", "model", "messages/s", "bare loop", "MiB for half", "MiB for all"], lines)


def filled(cluster: MockCluster, topic: str, file: Path, rows: int, partitions: int) -> str:
    url = cluster.topic(topic, partitions)
    with file.open("rb") as text:
        if file.suffix == ".csv":
            cluster.send(topic, 0, [next(text).rstrip()])
        lines = map(bytes.rstrip, itertools.islice(text, rows))
        while part := list(itertools.islice(lines, 90_000)):
            cluster.spread(topic, part, partitions)
    return url


@main.command()
@click.option("--kills", default=50, show_default=True)
@click.option("--seed", default=0, show_default=True)
def kills(kills: int, seed: int) -> None:
    """Kill a follower at random moments while four partitions are written, and check its counts and predictions."""
    chance, done, written = random.Random(seed), threading.Event(), 0

    def write() -> None:
        nonlocal written
        while not done.wait(0.05):
            cluster.spread("log", as_json(range(written, written + 101)))
            written += 101

    with (
        contextlib.closing(MockCluster(**{"compression.type": "zstd"})) as cluster,
        tempfile.TemporaryDirectory() as at,
    ):
        words = ["onlinectr", "fit", "--follow", cluster.topic("log"), "--model", f"{at}/m", "--bits", "16", "--json"]
        words += ["--checkpoint-every", "0.1", "--status-every", "0", "--predictions", f"{at}/p.csv", "--no-guard"]
        writer = threading.Thread(target=write, daemon=True)
        writer.start()
        for _ in range(kills):
            with subprocess.Popen(words, stdout=subprocess.PIPE) as follower:
                if chance.random() < 0.8:  # the others are killed as they start
                    follower.stdout.readline()
                drain = threading.Thread(target=follower.stdout.read)
                drain.start()
                time.sleep(chance.uniform(0, 1))
                assert follower.poll() is None, "the follower ended by itself"
                follower.kill()
                drain.join()
        done.set()
        writer.join()
        summary = json.loads(run([*words, "--idle-exit", 0]).stdout.splitlines()[-1])
        ids = sorted(int(line.partition(",")[0]) for line in Path(at, "p.csv").read_text().splitlines()[1:])
    counts = [
        ["rows", written, summary["rows"]["trained"]],
        ["clicks", -(-written // 5), round(summary["progressive"]["clicks"])],
        ["predictions", written, len(ids)],
    ]
    table([f"after {kills} kills", "written", "learned"], counts)
    if ids != list(range(written)) or any(expected != found for _, expected, found in counts):
        raise SystemExit("a row was lost, or learned twice")


if __name__ == "__main__":
    main()
