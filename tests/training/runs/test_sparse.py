"""Commands on Vowpal Wabbit's text format."""

import math
import random
from pathlib import Path

import pytest

from tests.analysis.inspection.export_scorer import Scorer

ALPHA, BETA, L1, L2 = 0.1, 1, 0.5, 1
FTRL = "--learner", "ftrl", "--alpha", ALPHA, "--beta", BETA, "--l1", L1, "--l2", L2


def examples(count):
    """Each row's label, importance weight and namespaces. `o` is often absent, and `late` comes after 1,200 rows."""
    draw = random.Random(0)
    for n in range(count):
        site, price = draw.randrange(9), round(draw.gauss(0, 1), 2) or 1
        spaces = {"s": {f"s{site}": 1}, "n": {"price": price, f"w{draw.randrange(5)}": 0.5}}
        spaces |= {"o": {f"o{n % 4}": 1}} if n % 3 == 0 else {}
        spaces |= {"late": {f"l{n % 2}": 1}} if n > 1200 else {}
        yield draw.random() < 1 / (1 + math.exp(2 - price - site % 2)), draw.choice([0.5, 1, 8]), spaces


def cell(features):
    return " ".join(name if x == 1 else f"{name}:{x}" for name, x in features.items())


ROWS = list(examples(1500))
LINES = [
    f"{2 * y - 1} {w} 'r{n}" + "".join(f"|{space} {cell(own)} " for space, own in spaces.items()) + "\n"
    for n, (y, w, spaces) in enumerate(ROWS)
]


@pytest.fixture
def log(cli):
    Path("log").write_text("".join(LINES))
    return "log"


def test_ftrl_is_the_published_algorithm_with_a_weighted_loss(cli, log):
    state, loss = {}, 0
    for y, weight, spaces in ROWS:
        xs = {"bias": 1} | {(space, name): x for space, own in spaces.items() for name, x in own.items()}
        ws = {}
        for key in xs:
            z, n = state.setdefault(key, (0, 0))
            ws[key] = -math.copysign(max(abs(z) - L1, 0), z) / (L2 + (BETA + n**0.5) / ALPHA)
        p = 1 / (1 + math.exp(-sum(ws[key] * x for key, x in xs.items())))
        loss -= weight * math.log(p if y else 1 - p)
        for key, x in xs.items():
            (z, n), g = state[key], weight * (p - y) * x
            state[key] = z + g - ws[key] * ((n + g * g) ** 0.5 - n**0.5) / ALPHA, n + g * g
    found = cli("fit", log, *FTRL, "--json").json["progressive"]["logloss"]
    assert found == pytest.approx(loss / sum(row[1] for row in ROWS), abs=1e-5)


def test_predict_eval_inspect_and_export(cli, log):
    assert cli("fit", log, "--model", "m", "--learner", "ftrl,adpredictor", "--bits", 18).status == 0
    Path("new").write_text("".join(line[line.index("'") :] for line in LINES[:50]))
    header, *lines = (line.split(",") for line in cli("predict", "--model", "m", "new").out.splitlines())
    assert (header, lines[7][0]) == (["tag", "label"], "r7")
    scorer = Scorer(cli("export", "--model", "m").out)
    exported = [scorer.predict({space: cell(own) for space, own in row[2].items()}) for row in ROWS[:50]]
    assert exported == pytest.approx([float(line[1]) for line in lines], abs=1e-6)
    assert cli("eval", "--model", "m", log, "--json").json["holdout"]["ne"] < 0.9
    shown = cli("inspect", "--model", "m", log, "--top", 100).out
    assert "price" in shown
    assert "late^l1" in shown


def test_a_followed_log_gives_the_model_of_one_fit(cli, log):
    for part in LINES[:1100], LINES[1100:]:
        with open("live", "a") as file:
            file.writelines(part)
        assert cli("fit", "--follow", "live", "--model", "followed", "--idle-exit", 0, *FTRL).status == 0
    cli("fit", log, "--model", "m", *FTRL)
    assert cli("predict", "--model", "followed", log).out == cli("predict", "--model", "m", log).out


@pytest.mark.parametrize(
    "line, cross", [("|u g{} n{} |a k{} m1", "all"), ("|u g{} n{} k{}", "all"), ("|u g{} n{} k{}", "u:u")]
)
def test_namespaces_of_several_features_are_crossed(cli, line, cross):
    rows = [(n % 2, n % 7, n // 2 % 2) for n in range(1000)]
    Path("xor.vw").write_text("".join(f"{g ^ k} {line.format(g, n, k)}\n" for g, n, k in rows))
    summary = cli(
        "fit", "xor.vw", "--learner", "ftrl", "--alpha", 0.5, "--bits", 12, "--cross", cross, "--keep-leaks", "--json"
    ).json
    assert summary["progressive"]["logloss"] < 0.3
