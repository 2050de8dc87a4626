"""librdkafka's mock broker, on loopback, with the calls that its Python binding lacks."""

import ctypes
import json
from pathlib import Path

from confluent_kafka import Producer

START = 1_700_000_000


def library():
    """The copy of librdkafka that the binding has loaded, found through the binding's own symbols."""
    from confluent_kafka import cimpl

    found = ctypes.CDLL(str(Path(cimpl.__file__)))
    for name in "rd_kafka_conf_new", "rd_kafka_new", "rd_kafka_mock_cluster_new":
        getattr(found, name).restype = ctypes.c_void_p
    found.rd_kafka_mock_cluster_bootstraps.restype = ctypes.c_char_p
    return found


class MockCluster:
    """A partition keeps about its last 5 MB, as compressed."""

    def __init__(self, brokers=1, **properties):
        self.library = library()
        settings = ctypes.c_void_p(self.library.rd_kafka_conf_new())
        self.library.rd_kafka_conf_set(settings, b"log_level", b"0", None, 0)
        self.client = ctypes.c_void_p(self.library.rd_kafka_new(0, settings, None, 0))
        self.handle = ctypes.c_void_p(self.library.rd_kafka_mock_cluster_new(self.client, brokers))
        self.address = self.library.rd_kafka_mock_cluster_bootstraps(self.handle).decode()
        defaults = {"bootstrap.servers": self.address, "log_level": 0, "enable.idempotence": True}
        self.producer = Producer(defaults | properties)

    def call(self, name, *arguments):
        arguments = (value.encode() if isinstance(value, str) else value for value in arguments)
        return getattr(self.library, f"rd_kafka_mock_{name}")(self.handle, *arguments)

    def topic(self, name, partitions=4):
        assert self.call("topic_create", name, partitions, 1) == 0
        return f"kafka://{self.address}/{name}"

    def send(self, topic, partition, values, **options):
        for value in values:
            self.producer.produce(topic, value, partition=partition, **options)
        assert self.producer.flush(30) == 0

    def spread(self, topic, values, partitions=4):
        for at, value in enumerate(values):
            self.producer.produce(topic, value, partition=at % partitions)
        assert self.producer.flush(30) == 0

    def close(self):
        del self.producer
        self.call("cluster_destroy")
        self.library.rd_kafka_destroy(self.client)


def impression(row):
    """A row for each second. Every fifth is a click."""
    return {
        "id": row,
        "ts": START + row,
        "site": f"s{row % 3}",
        "ad": f"a{row * 7919 % 13}",
        "click": int(row % 5 == 0),
    }


def as_json(rows):
    return [json.dumps(impression(row)) for row in rows]


def as_csv(rows):
    return [",".join(map(str, impression(row).values())) for row in rows]


def as_wabbit(rows):
    lines = map(impression, rows)
    return [f"{2 * line['click'] - 1} '{line['id']}|s {line['site']} |a {line['ad']}" for line in lines]
