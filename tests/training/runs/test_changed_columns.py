"""A key that vanishes, or values that change their spelling, give a warning; healthy turnover gives none."""

import csv
import json
import random
import re
from pathlib import Path

import pytest

VANISHED, RESPELLED = "has a value for 'site_id', unlike", "values of 'site_id' was seen"
FAULTS = {
    VANISHED: lambda row: {key: value for key, value in row.items() if key != "site_id"},
    RESPELLED: lambda row: row | {"site_id": row["site_id"].upper()},
}


@pytest.fixture(scope="module")
def rows(sample):
    with sample.open() as file:
        return list(csv.DictReader(file))


def write(name, rows):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return name


@pytest.mark.parametrize("warning", FAULTS)
def test_each_command_warns_once(cli, rows, warning):
    spoiled = list(map(FAULTS[warning], rows[3000:]))
    whole, good = write("whole.json", rows[:3000] + spoiled), write("good.json", rows[:3000])
    assert "warning" not in cli("fit", good, "--model", "m", "--bits", 16).err
    later = write("later.json", rows[3000:3050] + spoiled[50:600])
    for words in [
        ("fit", whole, "--bits", 16),
        ("fit", whole, "--bits", 16, "--holdout-last", 2000),
        ("fit", whole, "--bits", 16, "--follow", "--idle-exit", 0),
        ("eval", later, "--model", "m"),
        ("predict", later, "--model", "m"),
        ("fit", later, "--model", "m", "--resume"),
    ]:
        result = cli(*words)
        assert result.status == 0 and result.err.count(warning) == result.err.count("next to none") == 1, words
        assert 250 <= int(re.search(r"line (\d+): next to none", result.err)[1]) % 3000 < 600


def test_turnover_groups_and_bursts_are_no_alarm(cli):
    draw = random.Random(0).randrange
    rows = [
        {
            "click": int(draw(5) == 0),
            "month": f"m{n // 5000}",
            "result": f"r{n // 5000}-{draw(10)}",
            "article": f"a{(n + draw(2000)) // 100}",
            "user": f"u{n // 20}",
            "age": f"y{n // 20 % 7}" if n // 20 * 7919 % 31 < 3 else None,
            "site": f"s{draw(30)}",
        }
        for n in range(20_000)
    ]
    assert "warning" not in cli("fit", write("a.json", rows[:14_000]), "--model", "m", "--bits", 16).err
    by_site = sorted(rows[14_000:], key=lambda row: row["site"])
    for later in rows[14_000:], by_site:
        assert "warning" not in cli("predict", write("b.json", later), "--model", "m").err


@pytest.mark.parametrize("name", ["avazu_10_days.csv", "avazu_first_hour.csv", "talkingdata.csv", "open_bandit.csv.gz"])
def test_real_logs_are_no_alarm(cli, public_data, name):
    result = cli("fit", public_data / "real" / name, "--learner", "ftrl", "--bits", 16)
    assert result.status == 0 and "next to none" not in result.err


def test_the_rates_are_exported(cli, rows):
    odd = 'a "b"\\c'
    rows = [row | {odd: f"v{n}" if n % 4 else None} for n, row in enumerate(rows[:3000])]
    words = "fit", write("a.json", rows), "--categorical", '"a ""b""\\c"'
    result = cli(*words, "--model", "m", "--follow", "--idle-exit", 0, "--metrics-file", "p", "--json")
    rates = json.loads(result.out.splitlines()[-1])["column_rates"]
    assert rates[odd] == pytest.approx({"missing": 0.25, "unseen": 0.75}, abs=0.1)
    assert rates["C1"] == pytest.approx({"missing": 0, "unseen": 0}, abs=0.02)
    assert f',column="a \\"b\\"\\\\c"}} {rates[odd]["unseen"]}\n' in Path("p").read_text()
