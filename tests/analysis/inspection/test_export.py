import csv
import datetime
import io
import random
from pathlib import Path

import pytest

from tests.analysis.inspection.export_scorer import Scorer


def avazu_time(cell):
    return datetime.datetime.strptime(cell, "%y%m%d%H")


def worst_gap(cli, log, parse_time):
    done = cli("export", "--model", "m")
    assert done.status == 0, done.err
    scorer = Scorer(done.out)
    predicted = list(csv.reader(io.StringIO(cli("predict", "--model", "m", log).out)))[1:]
    rows = csv.DictReader(Path(log).read_text().splitlines())
    return max(
        abs(scorer.predict(row, parse_time) - float(line[-1])) for row, line in zip(rows, predicted, strict=True)
    )


@pytest.mark.parametrize(
    "options",
    [
        "",
        "--bits 8 --half-life 2000",
        "--learner ftrl --l1 1",
        "--learner adpredictor",
        "--learner sgd,constant",
    ],
)
def test_the_export_reproduces_predict(cli, samples, sample, options):
    assert cli("fit", sample, "--model", "m", *options.split()).status == 0
    assert worst_gap(cli, samples / "avazu_like_unlabelled.csv", avazu_time) < 1e-6


def test_every_kind_of_field_is_exported(cli):
    draw = random.Random(0)
    lines = ["click,time,Site,ad,price,tags,latitude,url,app,views,seen"]
    for _ in range(600):
        time = draw.choice([f"2024-03-0{draw.randint(1, 9)} {draw.randint(10, 23)}:30:00"] * 9 + [""])
        price = draw.choice([f"{draw.lognormvariate(0, 2):.3f}"] * 5 + ["", "-3", "0"])
        tags = "|".join(draw.sample("abcdefg", draw.randint(0, 3)))
        site = draw.choice(["x", "y", "260.0", "260", "NULL"])
        click, latitude = int(draw.random() < 0.1 + 0.4 * ("a" in tags)), draw.uniform(40.5, 41)
        url = f"https://Site{draw.randint(1, 5)}.example/v1.2/{draw.randint(1, 30)}/{draw.choice(['a%20b', 'été'])}"
        app, views = draw.choice(["True", "false", "1"]), draw.choice(['"1,234"', "1234", "$5.00", "5", "(7)", "--"])
        more = f"{url},{app},{views},{'^'.join(map(str, draw.sample(range(20), 3)))}"
        lines.append(f"{click},{time},{site},a{draw.randint(1, 90)},{price},{tags},{latitude:.4f},{more}")
    Path("log.csv").write_text("\n".join(lines))
    options = "--multi tags --numeric price --numeric-as scaled --weekday --count ad --cross site:ad,site:price:time"
    assert cli("fit", "log.csv", "--model", "m", *options.split()).status == 0
    assert worst_gap(cli, "log.csv", datetime.datetime.fromisoformat) < 1e-6
    kinds = {field["kind"] for field in cli("export", "--model", "m").json["fields"]}
    assert kinds == {"value", "bin", "hour", "weekday", "count", "scaled", "cross", "list", "token"}


def test_only_nonzero_weights_are_written(cli, sample):
    cli("fit", sample, "--model", "m", "--learner", "ftrl", "--l1", 2)
    (member,) = cli("export", "--model", "m").json["members"]
    assert all(member["weights"])
    assert 0 < len(member["weights"]) < cli("inspect", "--model", "m", "--json").json["table"]["used"] / 4


def test_a_refused_export_touches_no_file(cli, sample):
    cli("fit", sample, "--model", "m", "--learner", "ftrl,knn", "--window", 8)
    Path("old.json").write_text("old")
    done = cli("export", "--model", "m", "--out", "old.json")
    assert (done.status, Path("old.json").read_text()) == (2, "old")
    assert "knn" in done.err
    assert "also an input" in cli("export", "--model", "m", "--out", "m").err
