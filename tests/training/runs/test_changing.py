"""Changing a trained model under --resume and --follow."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from onlinectr.model import store

SMALL = "--bits", 14
NEW = {"categorical": "Slot", "numeric": "price", "multi": "tags", "text": "query"}


def write(name, rows, seed, *extra, start=0):
    """Clicks depend on the site, on the pair of site and ad, and on each of the extra columns."""
    draw = np.random.default_rng(seed)
    site, ad, level = draw.integers(0, 6, (3, rows))
    logits = -1.5 + 0.3 * (site - 2.5) + ((site + ad) % 2 - 0.5) + 0.5 * (level - 2.5)
    columns = {
        "click": (draw.random(rows) < 1 / (1 + np.exp(-logits))).astype(int),
        "time": 1_700_000_000 + start + np.arange(rows),
        "site": [f"s{one}" for one in site],
        "ad": [f"a{one}" for one in ad],
        "Slot": [f"p{one}" for one in level],
        "price": 40 + level / 10 + draw.random(rows) / 100,
        "tags": [f"t{one}^u{draw.integers(999)}" for one in level],
        "query": [f"buy word{one} cheap x{draw.integers(999)}" for one in level],
    }
    names = ["click", "time", "site", "ad", *extra]
    lines = (",".join(map(str, row)) for row in zip(*map(columns.get, names), strict=True))
    Path(name).write_text("\n".join([",".join(names), *lines, ""]))


def loss(cli, model):
    return cli("eval", "--model", model, "test.csv", "--json").json["holdout"]["logloss"]


@pytest.fixture
def logs(cli):
    write("old.csv", 4000, 0)
    write("new.csv", 4000, 1, *NEW.values(), start=4000)
    write("test.csv", 3000, 2, *NEW.values(), start=8000)
    write("empty.csv", 0, 0, *NEW.values())


@pytest.mark.parametrize(
    ("learner", "role"), [*(("ftrl,adpredictor", role) for role in NEW), ("ftrl", "categorical"), ("all", "numeric")]
)
def test_a_new_column_gains(cli, logs, learner, role):
    cli("fit", "old.csv", "--model", "m", "--learner", learner, *SMALL)
    shutil.copy("m", "without")
    cli("fit", "new.csv", "--model", "without", "--resume")
    result = cli("fit", "new.csv", "--model", "m", "--resume", f"--{role}", NEW[role].lower(), "--json")
    assert f"with the new column '{NEW[role]}'" in result.err
    assert NEW[role] in result.json["columns"][role] and result.json["progressive"]["rows"] == 8000
    assert loss(cli, "m") < 0.93 * loss(cli, "without")
    assert cli("predict", "--model", "m", "old.csv").status == 0, "rows without the column can still be scored"


@pytest.mark.parametrize("learner", [(), ("--learner", "all"), ("--learner", "knn")])
def test_predictions_stay_until_it_learns_and_the_change_is_remembered(cli, logs, learner):
    cli("fit", "old.csv", "--model", "m", *learner, *SMALL)
    shutil.copy("m", "direct")
    shutil.copytree("m.state", "direct.state")
    before = cli("predict", "--model", "m", "test.csv").out
    change = "--categorical", "Slot", "--cross", "site:ad"
    assert cli("fit", "empty.csv", "--model", "m", "--resume", *change).status == 0
    assert cli("predict", "--model", "m", "test.csv").out == before
    cli("fit", "new.csv", "--model", "m", "--resume")
    cli("fit", "new.csv", "--model", "direct", "--resume", *change)
    assert (
        cli("predict", "--model", "m", "test.csv").out == cli("predict", "--model", "direct", "test.csv").out != before
    )


def test_a_new_cross_joins_the_old_ones(cli, logs):
    cli("fit", "old.csv", "--model", "m", "--learner", "ftrl", "--cross", "site:time", *SMALL)
    before = loss(cli, "m")
    assert "with --cross site:ad" in cli("fit", "new.csv", "--model", "m", "--resume", "--cross", "site:ad").err
    assert store.load("m").options.cross == ("site:time", "site:ad") and loss(cli, "m") < 0.98 * before


@pytest.mark.parametrize(
    ("first", "change"),
    [
        ((), ("--half-life", "2h")),
        (("--half-life", "1000"), ("--half-life", "100000")),
        (("--half-life", "1d"), ("--half-life", "5000")),
        ((), ("--horizon", "0")),
        (("--horizon", "0"), ("--horizon", "10m")),
        ((), ("--negative-rate", "0.9")),
    ],
)
def test_a_new_setting_keeps_what_was_learned(cli, logs, first, change):
    cli("fit", "old.csv", "--model", "m", *first, *SMALL)
    before = loss(cli, "m")
    write("few.csv", 70, 3, start=4000)
    result = cli("fit", "few.csv", "--model", "m", "--resume", *change)
    assert f"with {' '.join(change)}" in result.err and loss(cli, "m") == pytest.approx(before, rel=0.01)
    assert "continues" not in cli("fit", "new.csv", "--model", "m", "--resume", *change).err


def test_a_misspelled_column_or_another_role_is_refused(cli, logs):
    cli("fit", "old.csv", "--model", "m", *SMALL)
    saved = Path("m").read_bytes()
    assert "has no column 'slott'" in cli("fit", "new.csv", "--model", "m", "--resume", "--categorical", "slott").err
    for role, column in (("--numeric", "site"), ("--categorical", "click"), ("--ignore", "click")):
        assert f"{role} conflicts" in cli("fit", "new.csv", "--model", "m", "--resume", role, column).err
    assert Path("m").read_bytes() == saved


def test_a_pipe_gives_the_same_model(cli, logs):
    cli("fit", "old.csv", "--model", "m", *SMALL)
    shutil.copy("m", "piped")
    cli("fit", "new.csv", "--model", "m", "--resume", "--multi", "tags")
    cli("fit", "--model", "piped", "--resume", "--multi", "tags", stdin=Path("new.csv").read_bytes())
    assert loss(cli, "m") == loss(cli, "piped")


@pytest.mark.parametrize("join", [False, True])
def test_a_follower_takes_a_column_that_is_yet_to_come(cli, logs, join):
    def follow(*more):
        result = cli("fit", "--follow", "live.log", "--model", "m", "--idle-exit", 0, "--json", *joining, *more)
        assert result.status == 0, result.err
        return json.loads(result.out.splitlines()[-1])

    joining = ("--clicks", "clicks.log", "--join-on", "id", "--wait", "5m") * join
    old, new = (Path(name).read_text().splitlines() for name in ("old.csv", "new.csv"))
    old, new = ([f"id,{lines[0]}\n", *(f"{row[2:12]},{row}\n" for row in lines[1:])] for lines in (old, new))
    Path("clicks.log").write_text("id,time\n" + "".join(f"{r[:11]}{r[:10]}\n" for r in old + new if r[11] == "1"))
    Path("live.log").write_text("".join(old))
    follow(*SMALL)
    before = loss(cli, "m")
    follow("--categorical", "Slot", "--ignore", "ad")
    with open("live.log", "a") as log:
        log.writelines(new)
    summary = follow("--categorical", "Slot", "--ignore", "ad")
    assert summary["rows"]["trained"] == 8000 - 301 * join and summary["columns"]["categorical"] == ["site", "Slot"]
    assert loss(cli, "m") < 0.95 * before
