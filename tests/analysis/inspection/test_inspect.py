import math
import random
from pathlib import Path

import numpy as np
import pytest

from onlinectr.logs.reading.reader import Reader
from onlinectr.logs.sources.logs import logs_at
from onlinectr.options.reading import Layout, Roles
from onlinectr.support.sampling import UniformSample

ROLES = "--numeric", "price", "--categorical", "site,dust", "--multi", "tags"


def write_log(path, rows, seed):
    """Clicks depend on one site most, then on one tag and on the price, and not at all on dust."""
    draw, lines = random.Random(seed), ["click,Site,price,dust,tags"]
    for _ in range(rows):
        site, price = draw.choice(["a", "b", "c", "d", "e", "f", "g", "\x1b[31mhot"]), draw.choice([1, 17])
        tags = draw.sample(["lucky", *"stuvwxyz"], 2)
        logit = -2.5 + 3.5 * ("hot" in site) + 1.2 * ("lucky" in tags) + 0.5 * (price == 17)
        click = draw.random() < 1 / (1 + math.exp(-logit))
        lines.append(f"{click:d},{site},{price},d{draw.randint(1, 5)},{'|'.join(tags)}")
    Path(path).write_text("\n".join(lines) + "\n")


@pytest.fixture
def inspect(cli):
    write_log("train.csv", 6000, 0)
    write_log("test.csv", 6000, 1)
    assert cli("fit", "train.csv", "--model", "m", "--auto-crosses", 0, *ROLES).status == 0
    return lambda *words, **piped: cli("inspect", "--model", "m", *words, **piped)


@pytest.mark.parametrize("idle", [["--top", 3], ["--strict"], ["--rejects", "bad.csv"], ["--cluster", "local"]])
def test_an_option_that_would_do_nothing_is_refused(cli, sample, idle):
    result = cli("inspect", "--model", "m", sample, "--explain", 2, *idle)
    assert result.status == 2 and idle[0] in result.err


def test_a_model_is_described_without_a_log(inspect):
    found = inspect("--json").json
    assert found["rows"]["trained"] == 6000
    assert found["columns"]["categorical"] == ["dust", "Site"]
    assert found["table"]["used"] == 8 + 2 + 5 + 9
    assert "6,000 rows" in inspect().out


def test_a_crowded_table_is_estimated_and_more_bits_advised(cli, sample):
    cli("fit", sample, "--model", "roomy", "--auto-crosses", 0)
    cli("fit", sample, "--model", "crowded", "--bits", 13, "--auto-crosses", 0)
    roomy, crowded = (cli("inspect", "--model", name, "--json").json["table"] for name in ("roomy", "crowded"))
    assert crowded["features"] == pytest.approx(roomy["used"], rel=0.05)
    assert 0.05 < roomy["used"] / 2 ** crowded["suggested_bits"] <= 0.105
    assert f"Try --bits {crowded['suggested_bits']}" in cli("inspect", "--model", "crowded").out


def test_what_was_planted_is_found(inspect):
    found = inspect("test.csv", "--json").json
    assert [(one["field"], one["value"]) for one in found["features"][:2]] == [
        ("Site", "\x1b[31mhot"),
        ("tags", "lucky"),
    ]
    assert found["features"][0]["weight"] > 5 * found["features"][0]["doubt"] > 0
    columns, groups = found["savings"]["columns"], found["savings"]["groups"]
    assert list(columns) == ["Site", "tags", "price", "dust"]
    assert abs(columns["dust"]) < 0.001
    assert groups["numeric"] == columns["price"]
    assert groups["categorical"] > columns["Site"]
    assert inspect("-", "--json", stdin=Path("test.csv").read_bytes()).json == found
    assert "\x1b" not in inspect("test.csv").out


def test_a_saving_is_what_a_model_without_the_column_loses(cli, inspect):
    cli("fit", "train.csv", "--model", "blind", *ROLES[:4], "--ignore", "tags")
    blind, whole = (cli("eval", "--model", m, "test.csv", "--json").json["holdout"]["logloss"] for m in ("blind", "m"))
    assert inspect("test.csv", "--json").json["savings"]["columns"]["tags"] == pytest.approx(blind - whole, rel=0.15)


def test_a_log_without_labels_still_names_features(cli, sample, samples):
    cli("fit", sample, "--model", "m", "--cross", "site_id:hour", "--count", "device_ip", "--weekday")
    found = cli("inspect", "--model", "m", samples / "avazu_like_unlabelled.csv", "--json", "--top", 50_000).json
    assert found["savings"] is None
    names = {(one["field"], one["value"]) for one in found["features"]}
    assert {("device_ip#count", "never seen"), ("hour#weekday", "Sunday"), ("hour", "23:00")} <= names
    assert any(field == "hour:site_id" and value.startswith("23:00 & ") for field, value in names)


@pytest.mark.parametrize("learners", ["ftrl,adpredictor", "adpredictor", "ftrl,knn"])
def test_the_parts_add_up_to_the_prediction(cli, learners):
    write_log("log.csv", 300, 0)
    cli("fit", "log.csv", "--model", "m", "--learner", learners, *ROLES)
    parts = cli("inspect", "--model", "m", "log.csv", "--explain", 7, "--json").json["explanation"]["parts"]
    predicted = float(cli("predict", "--model", "m", "log.csv").out.splitlines()[6])
    assert 1 / (1 + math.exp(-sum(one["part"] for one in parts))) == pytest.approx(predicted, abs=1e-6)
    assert (parts[-1]["field"] == "(knn)") == ("knn" in learners)
    tags = Path("log.csv").read_text().splitlines()[6].split(",")[-1].split("|")
    assert sorted(one["value"] for one in parts if one["field"] == "tags") == sorted(tags)


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["--explain", 2], 2, "needs a log"),
        (["train.csv", "test.csv", "--explain", 2], 2, "one log"),
        (["test.csv", "--explain", 1], 1, "the next starts on line 2"),
        (["test.csv", "--explain", 6002], 1, "its last row starts on line 6001"),
    ],
)
def test_a_line_that_cannot_be_explained(inspect, words, status, message):
    done = inspect(*words)
    assert done.status == status
    assert message in done.err


def test_the_sample_is_even_and_ignores_batch_sizes(tmp_path):
    write_log(tmp_path / "log.csv", 5000, 0)
    (whole,) = Reader(logs_at([str(tmp_path / "log.csv")]), Layout(), Roles(multi=("tags",)), keep_cells=True)
    for size in (5000, 37):
        sampler = UniformSample(200, ["site", "tags"])
        for at in range(0, 5000, size):
            sampler.add(whole[at : at + size])
            assert sampler.kept <= 300
        _, sample = sampler.rows()
        assert np.histogram(sample.lines, 4)[0] == pytest.approx([50] * 4, abs=3)
        same = whole[np.flatnonzero(np.arange(5000) * (5**0.5 - 1) / 2 % 1 <= 200 / 5000)]
        assert sample.cells.column("tags") == same.cells.column("tags")
        assert sample.lists.hashes.tolist() == same.lists.hashes.tolist()
        assert sample.lists.starts.tolist() == same.lists.starts.tolist()


def test_savings_take_both_clicks_and_non_clicks(cli):
    write_log("train.csv", 200, 0)
    Path("dull.csv").write_text("click,Site,price,dust,tags\n0,a,1,d1,s\n0,b,17,d2,t\n")
    cli("fit", "train.csv", *ROLES, "--model", "m")
    assert "both clicks and non-clicks" in cli("inspect", "--model", "m", "dull.csv").out


@pytest.mark.parametrize("learner", ["fm", "ftrl,fm"])
def test_the_part_that_is_no_sum_is_shown_among_many_columns(cli, learner):
    cells = np.random.default_rng(0).integers(2, size=(3000, 60))
    lines = [["click", *(f"f{n}" for n in range(60))], *(map(str, [own[0] ^ own[1], *own]) for own in cells)]
    Path("wide.csv").write_text("\n".join(map(",".join, lines)))
    cli("fit", "wide.csv", "--learner", learner, "--bits", 12, "--auto-crosses", 0, "--model", "m")
    out = cli("inspect", "--model", "m", "wide.csv", "--explain", 2).out
    assert out.splitlines()[-2].startswith("  (fm)")


@pytest.mark.parametrize("learner", [(), ("--learner", "all")])
def test_the_options_shown_are_those_that_the_model_was_trained_with(cli, sample, learner):
    cli("fit", sample, "--model", "m", "--bits", 12, *learner)
    first_line = cli("inspect", "--model", "m").out.splitlines()[0]
    assert first_line.split() == ["options", "--bits", "12", *learner]
