"""Folders as logs, and Hive partitions as columns."""

import gzip
import json
from pathlib import Path

import pytest

import onlinectr
from onlinectr.logs.sources.logs import logs_at
from onlinectr.logs.sources.partitions import Partition


def put(name, text="id,click,site\n"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def hours(pattern, as_json=False):
    for day in (1, 2):
        for hour in (0, 2, 10):
            rows = [{"id": f"{day}-{hour}-{n}", "click": int(n % 4 == 0), "site": f"s{n % 7}"} for n in range(200)]
            lines = (
                map(json.dumps, rows) if as_json else ["id,click,site", *(",".join(map(str, r.values())) for r in rows)]
            )
            put(pattern.format(day=day, hour=hour), "\n".join(lines))


@pytest.mark.parametrize("path", ["logs", "logs/", "file://{}/logs", "file://{}/logs/*"])
def test_files_come_in_natural_order_without_hidden_and_temporary_ones(cli, path):
    wanted = ["_k=1/x", "h=2/a/9", "h=2/a/10", "h=2/b.csv", "h=10/a"]
    others = ["_SUCCESS", ".x.crc", "_temporary/0/a", ".git/x", "a.tmp", "a._COPYING_", "a~", "h=2/b.csv.gz"]
    for name in reversed(wanted + others):
        put(f"logs/{name}")
    assert [log.name.split("logs/")[-1] for log in logs_at([path.format(Path.cwd())])] == wanted


def test_a_glob_in_a_url(cli):
    hours("logs/dt=2024-03-0{day}/hour={hour}/part.csv")
    summary = cli("fit", f"file://{Path.cwd()}/logs/dt=*/hour=1*/*.csv", "--json").json
    assert (summary["rows"]["read"], summary["columns"]["time"]) == (400, "dt")
    assert "there is no log at" in cli("fit", f"file://{Path.cwd()}/logs/*.gz").err


def test_links_give_no_file_twice_and_no_loop(cli):
    put("logs/a/1.csv")
    Path("logs/current").symlink_to("a/1.csv")
    Path("logs/a/up").symlink_to("..")
    assert [log.name for log in logs_at(["logs"])] == ["logs/a/1.csv"]


def test_a_compressed_file_is_left_out_only_if_it_is_a_copy(cli):
    for name, text in ("a.csv", b"id,click,site\n"), ("b.csv", b"other rows\n"):
        put(f"logs/{name}")
        Path(f"logs/{name}.gz").write_bytes(gzip.compress(text))
    assert [log.name for log in logs_at(["logs"])] == ["logs/a.csv", "logs/b.csv", "logs/b.csv.gz"]


def test_an_empty_folder_is_an_error(cli):
    put("logs/_SUCCESS")
    assert "there is no log in the folder logs" in cli("fit", "logs").err


@pytest.mark.parametrize("as_json", [False, True])
@pytest.mark.parametrize(
    "pattern",
    ["dt=2024-03-0{day}/hour={hour}", "year=2024/month=03/day={day}/hour={hour}", "ds=2024030{day}/hr={hour}"],
)
def test_partition_keys_give_the_time(cli, pattern, as_json):
    hours(f"logs/{pattern}/part", as_json)
    options = "--holdout-day", "2024-03-02", "--skip", "2024-03-01T02..2024-03-01T03", "--model", "logs/m"
    result = cli("fit", "logs", *options, "--json")
    assert result.json["rows"] == {"read": 1200, "trained": 400, "held_out": 600, "skipped": 200, "rejected": 0}
    assert "warning" not in result.err
    for part, count in ("logs", 1200), ("logs/" + pattern.format(day=2, hour=2) + "/part", 200):
        assert cli("eval", "--model", "logs/m", part, "--json").json["rows"]["read"] == count


def test_partition_keys_are_features_for_every_command(cli):
    for country, rate in ("S%C3%A3o Tom%C3%A9", 2), ("__HIVE_DEFAULT_PARTITION__", 10):
        put(
            f"run=1/logs/country={country}/a.csv",
            "click,site\n" + "".join(f"{n % rate == 0:d},a\n" for n in range(600)),
        )
    model = onlinectr.fit(Path("run=1/logs"), model="m")
    assert model.columns["categorical"] == ["country", "site"]
    expected = model.predict([{"site": "a", "country": "São Tomé"}, {"site": "a", "country": None}])
    assert list(model.predict("run=1/logs")[::600]) == list(expected) and expected[0] > expected[1]
    assert "São Tomé" in cli("eval", "--model", "m", "run=1/logs", "--by", "country").out
    assert cli("inspect", "--model", "m", "run=1/logs").status == cli("tune", "run=1/logs").status == 0


def test_a_named_file_gets_no_column_from_its_path_unless_asked(cli):
    hours("logs/dt=2024-03-0{day}/hour={hour}/part.csv")
    name = "logs/dt=2024-03-01/hour=2/part.csv"
    assert cli("fit", name, "--json").json["columns"]["time"] is None
    assert cli("fit", name, "--time", "dt", "--json").json["columns"]["time"] == "dt"
    assert Partition.of(name, "logs/dt=2024-03-01").columns == ("dt", "hour")
