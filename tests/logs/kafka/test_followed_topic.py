import contextlib
import json
import os
import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onlinectr.batch import Batch
from onlinectr.errors import DataError, UsageError
from onlinectr.logs.kafka import consuming, topic
from onlinectr.logs.kafka.followed_topic import FollowedTopic
from onlinectr.logs.kafka.merging import Merge
from onlinectr.logs.kafka.settings import KafkaSettings
from onlinectr.logs.kafka.topic_rows import TopicRows
from onlinectr.logs.reading.reader import Reader
from onlinectr.options.reading import Layout
from tests.logs.reading import read
from tests.simulators.brokers import START, MockCluster, as_csv, as_json, as_wabbit, impression

HEADER = "id,ts,site,ad,click"
SCHEMA = read("\n".join(as_json(range(50)))).schema


@pytest.fixture
def cluster(monkeypatch):
    monkeypatch.setattr(consuming, "CHECK_SECONDS", 0.1)
    monkeypatch.setattr(topic, "REQUEST_SECONDS", 0.5)
    with contextlib.closing(MockCluster(brokers=2)) as cluster:
        yield cluster


@contextlib.contextmanager
def following(url, position=None, schema=SCHEMA, config=None):
    with contextlib.closing(FollowedTopic(KafkaSettings.of(url, config), position)) as followed:
        followed.faults = []

        def open_reader(log, titles):
            return Reader([log], Layout(columns=titles), schema, keep_cells=True)

        def until(done):
            """The ids of the valid rows that come before a condition holds."""
            ids, deadline = [], time.monotonic() + 60
            while not done(ids):
                assert time.monotonic() < deadline
                if (batch := followed.next_batch(open_reader)) is not None:
                    ids += map(int, batch[batch.valid()].cells.column(schema.id))
                    followed.faults += batch.faults.values()
            return ids

        followed.until, followed.rest = until, lambda: until(lambda _: followed.is_caught_up())
        yield followed


def rows_at(partition, offsets, times):
    batch = Batch("t", offsets, *np.zeros((2, len(offsets), 0)), *np.zeros((2, len(offsets))), times)
    return TopicRows(batch, np.full(len(offsets), partition), offsets, times)


def test_no_batch_ends_within_a_message():
    merge, offsets = Merge(), np.arange(99) // 3
    for partition in 0, 1:
        merge.add(rows_at(partition, offsets, np.arange(99.0) * (partition + 1)))
    runs = [run for rows in (merge.take([0, 1]), merge.take([])) for run in rows.split(4)]
    assert sum(map(len, runs)) == 198
    assert all((np.bincount(2 * run.offsets + run.partitions) % 3 == 0).all() for run in runs)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(0, 2), st.integers(1, 30)), min_size=1, max_size=30), st.integers(1, 5))
def test_the_merge_is_a_sort_however_the_messages_arrive(arrivals, grain):
    times = [np.sort(np.random.default_rng(seed).integers(0, 500, 1000)) // grain for seed in range(3)]
    merge, sent, taken = Merge(), [0, 0, 0], []
    for partition, count in arrivals:
        offsets = np.arange(sent[partition], sent[partition] + count)
        sent[partition] += count
        merge.add(rows_at(partition, offsets, times[partition][offsets].astype(float)))
        taken.append(merge.take(range(3)))
    merged = TopicRows.concatenated([rows for rows in [*taken, merge.take(())] if rows])
    expected = sorted((times[own][offset], offset, own) for own in range(3) for offset in range(sent[own]))
    assert list(zip(merged.batch.times, merged.batch.lines, merged.partitions, strict=True)) == expected


@pytest.mark.lowest
def test_partitions_are_merged_by_time_despite_an_idle_one_and_a_wrong_time(cluster, monkeypatch):
    monkeypatch.setattr(consuming, "HELD_BYTES", 0)
    monkeypatch.setattr(consuming, "LEAST_HELD_BYTES", 20_000)  # so that partitions are paused
    monkeypatch.setattr(topic, "FETCHED_MESSAGES", 500)
    url = cluster.topic("t")
    cluster.send("t", 0, [json.dumps(impression(0) | {"ts": 2 * START}), *as_json(range(3, 3000, 3))])
    for partition in 1, 2:
        cluster.send("t", partition, as_json(range(partition, 3000, 3)))
    with following(url) as followed:
        ids = followed.rest()
        assert ids.index(0) < 5 and [row for row in ids if row] == list(range(1, 3000))
        cluster.send("t", 1, as_json([3000]))
        assert followed.rest() == [3000]
        assert followed.summary()["lag"] == 0


def test_rows_without_a_time_are_merged_by_their_timestamps(cluster):
    url = cluster.topic("t", 2)
    for row in [*range(0, 60, 2), *range(1, 60, 2)]:
        cluster.producer.produce("t", as_wabbit([row])[0], partition=row % 2, timestamp=(START + row) * 1000)
    cluster.producer.flush()
    with following(url, schema=read("\n".join(as_wabbit(range(50)))).schema) as followed:
        assert followed.rest() == list(range(60))


@pytest.mark.parametrize("written", [as_json, as_csv, as_wabbit])
def test_a_bad_message_is_one_bad_row_even_as_the_first_after_a_restart(cluster, written):
    url, header = cluster.topic("t", 1), [HEADER] * (written is as_csv)
    schema = read("\n".join([*header, *written(range(50))])).schema
    cluster.send("t", 0, [*header, *written(range(10))])
    with following(url, schema=schema) as followed:
        assert followed.rest() == list(range(10))
    bad = [b"\0\0\0\0\1\xff", None, '99,1,"open', "click,ad,site,ts,id", '{"id": 9', "[" * 40 + "]" * 40]
    cluster.send("t", 0, bad[:2])
    with following(url, followed.position, schema) as followed:
        assert followed.rest() == []
        closing = written([11])[0].replace("s2", 's2"') if written is as_csv else written([11])[0]
        cluster.send("t", 0, [written([10])[0] + "\r\n", bad[2], closing, *bad[3:], "\n".join(written([12, 13]))])
        assert followed.rest() == [10, 11, 12, 13]
    offsets = [10 + len(header) + at for at in (0, 1, 3, 5, 6, 7)]
    assert [fault.reason.rpartition("(")[2] for fault in followed.faults] == [
        f"partition 0, offset {offset})" for offset in offsets
    ]


def test_json_may_be_indented_and_binary_messages_are_refused(cluster):
    url, binary = cluster.topic("t", 1), cluster.topic("avro", 1)
    cluster.send("t", 0, [json.dumps(impression(row), indent=2) for row in range(5)])
    cluster.send("avro", 0, [b"\0\0\0\0\1\2abc"] * 5)
    with following(url) as followed:
        assert followed.rest() == list(range(5))
    with following(binary) as followed, pytest.raises(DataError, match="Avro"):
        followed.rest()


def test_a_broker_goes_away_and_comes_back(cluster, caplog, monkeypatch):
    monkeypatch.setattr(consuming, "STALL_SECONDS", 0.3)
    url = cluster.topic("t", 2)
    for partition in 0, 1:
        cluster.call("partition_set_leader", "t", partition, partition + 1)
    cluster.spread("t", as_json(range(100)), 2)
    with following(url) as followed:
        assert followed.rest() == list(range(100))
        cluster.call("broker_set_down", 2)
        cluster.send("t", 0, as_json(range(100, 200)))
        assert followed.until(lambda ids: len(ids) == 100 and followed.problem) == list(range(100, 200))
        assert not followed.is_caught_up() and not followed.summary()["available"]
        cluster.call("broker_set_up", 2)
        cluster.send("t", 1, as_json(range(200, 300)))
        assert followed.rest() == list(range(200, 300))
    assert "waiting for kafka://" in caplog.text


def test_a_new_partition_is_read_from_its_start(cluster, monkeypatch):
    """The mock can't add a partition, so the second is hidden at first."""
    url, real = cluster.topic("t", 2), topic.Topic.partitions
    cluster.spread("t", as_json(range(20)), 2)
    monkeypatch.setattr(topic.Topic, "partitions", lambda self: real(self)[:1])
    with following(url) as followed:
        assert followed.rest() == list(range(0, 20, 2))
        monkeypatch.setattr(topic.Topic, "partitions", real)
        assert followed.until(lambda ids: len(ids) == 10) == list(range(1, 20, 2))


@pytest.mark.lowest
def test_expired_messages_are_counted_once(cluster, caplog):
    url = cluster.topic("t", 1)
    cluster.send("t", 0, as_json(range(10)))
    with following(url) as followed:
        followed.rest()
    for row in range(10, 30):
        cluster.send("t", 0, [json.dumps(impression(row) | {"site": os.urandom(200_000).hex()})])
    with following(url, followed.position) as followed:
        ids = followed.rest()
    lost = followed.position.lost
    assert lost and ids == list(range(10 + lost, 30)) and f"{lost} messages expired unread" in caplog.text
    with following(url, followed.position) as followed:
        assert followed.rest() == [] and followed.summary()["lost"] == lost


def test_offsets_past_the_end_or_of_another_cluster(cluster, caplog):
    url = cluster.topic("t", 1)
    cluster.send("t", 0, as_json(range(10)))
    with following(url) as followed:
        followed.rest()
    with following(url, followed.position.moved({0: 500})) as ahead:
        assert ahead.until(lambda _: ahead.position.offsets == {"0": 10}) == []
        cluster.send("t", 0, as_json([10]))
        assert ahead.rest() == [10] and "truncated or made anew" in caplog.text
    with contextlib.closing(MockCluster()) as other:
        url = other.topic("t", 1)
        other.send("t", 0, as_json(range(20)))
        with following(url, followed.position) as moved:
            assert moved.until(lambda ids: len(ids) == 20) == list(range(20)) and "another cluster" in caplog.text


def test_a_new_model_may_begin_at_the_end(cluster, tmp_path):
    url = cluster.topic("t", 1)
    cluster.send("t", 0, as_json(range(10)))
    (tmp_path / "k").write_text("# as for kcat\nauto.offset.reset = latest\n")
    with following(url, config=tmp_path / "k") as followed:
        assert followed.rest() == []
        cluster.send("t", 0, as_json(range(10, 20)))
        assert followed.rest() == list(range(10, 20))


@pytest.mark.parametrize(
    ("user", "properties"),
    [
        ("me:hunter2@", ""),
        ("", "sasl.password hunter2"),
        ("", "hunter2=="),
        ("", "sasl.jaas.config=Login required password=hunter2;"),
        ("", "sasl.password=hunter2\nsecurity.protocol=hunter2"),
    ],
)
def test_credentials_are_never_quoted(cluster, tmp_path, capfd, user, properties):
    (tmp_path / "k").write_text(properties)
    with pytest.raises(UsageError, match="--kafka-config") as caught:
        FollowedTopic(KafkaSettings.of(f"kafka://{user}{cluster.address}/t", tmp_path / "k"), None)
    assert "hunter2" not in str(caught.value) + capfd.readouterr().err
