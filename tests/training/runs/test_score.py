import csv
import io
import json
import os
import select
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

import onlinectr
from tests.conftest import COMMAND


@pytest.fixture
def model(cli, sample):
    assert cli("fit", sample, "--model", "m", "--bits", 16).status == 0
    return "m"


def rows_of(text):
    return list(csv.reader(io.StringIO(text, newline="")))


def write(name, rows):
    with open(name, "w", newline="") as file:
        csv.writer(file).writerows(rows)
    return name


def test_a_kaggle_submission(cli, public_data):
    cli("fit", public_data / "real/avazu_10_days.csv", "--model", "m", "--bits", 18)
    test = public_data / "real/avazu_day_11_unlabelled.csv"
    header, *rows = rows_of(cli("predict", "--model", "m", test).out)
    assert header == ["id", "click"]
    assert [row[0] for row in rows] == [row[0] for row in rows_of(test.read_text())[1:]]
    assert all(0 < float(row[1]) < 1 for row in rows)


def test_columns_are_matched_by_name(cli, model, sample):
    rows = rows_of(sample.read_text())[:50]
    plain = cli("predict", "--model", model, write("a.csv", rows)).out
    assert cli("predict", "--model", model, write("b.csv", [[*row[:1:-1], row[0]] for row in rows])).out == plain
    result = cli("predict", "--model", model, write("c.csv", [row[:-1] for row in rows]))
    assert result.status == 1 and "c21" in result.err.lower()


def test_ids_are_echoed_byte_for_byte(cli, model, sample):
    header, row, *_ = rows_of(sample.read_text())
    ids = ["00012345678901234567890", "=1+1", 'a,"b"', "two\nlines", "", "1.0", "é"]
    out = cli("predict", "--model", model, write("a.csv", [header, *([name, *row[1:]] for name in ids)])).out
    assert [row[0] for row in rows_of(out)[1:]] == ids


def test_a_bad_row_keeps_its_line_even_without_ids(cli, model, sample):
    rows = [row[1:] for row in rows_of(sample.read_text())[:4]]
    rows[2].pop()
    out = rows_of(cli("predict", "--model", model, write("a.csv", rows)).out)
    assert out[0] == ["click"] and [bool(row[0]) for row in out[1:]] == [True, False, True]


def test_uncertainty_is_higher_for_unseen_values(cli, model, sample):
    header, *rows = rows_of(sample.read_text())
    write("a.csv", [header, *rows[:100], [*rows[0][:3], *["unseen"] * (len(header) - 3)]])
    titles, *scored = rows_of(cli("predict", "--model", model, "a.csv", "--uncertainty").out)
    *seen, unseen = (float(uncertainty) for _, _, uncertainty in scored)
    assert titles == ["id", "click", "uncertainty"]
    assert min(seen) > 0
    assert sum(seen) / len(seen) < 0.8 * unseen


def start(*words):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    return subprocess.Popen([*COMMAND, *map(str, words)], bufsize=0, **pipes)


def test_a_slow_pipe_is_answered_row_by_row(model, sample):
    header, *rows = sample.read_bytes().splitlines(keepends=True)
    with start("predict", "--model", model) as process:
        process.stdin.write(header)
        for row in rows[:2]:
            process.stdin.write(row)
            assert select.select([process.stdout], [], [], 60)[0]
            line = process.stdout.readline()
            line = process.stdout.readline() if line == b"id,click\n" else line
            assert line.startswith(row.split(b",")[0] + b",0.")
    assert process.returncode == 0


@pytest.mark.parametrize("as_json", [False, True])
def test_each_line_on_a_pipe_gets_an_answer_at_once(model, sample, as_json):
    header, row = sample.read_bytes().splitlines(keepends=True)[:2]
    odd = [b"\n", b"x" * 1_200_000 + b"\n", b" \r\n", b"x" * 9_000_000 + b"\n"]
    if as_json:
        header, row = b"", json.dumps(dict(zip(*rows_of((header + row).decode()), strict=True))).encode() + b"\n"
        odd.append(b'{"a":' * 40 + b"1" + b"}" * 40 + b"\n")
    with start("predict", "--model", model, "--watch") as process, open(os.dup(process.stdin.fileno()), "wb") as pipe:
        answers = []
        for line in [header + row, *odd, row]:
            pipe.write(line), pipe.flush()
            answers += [process.stdout.readline() for _ in range(1 if answers else 2)]
    assert process.returncode == 0 and b",0." in answers[1]
    assert answers[2:] == [*[b",\n"] * len(odd), answers[1]]


def test_samples_are_repeatable_and_spread_as_the_variance_says(cli, model, sample):
    runs = [
        cli("predict", "--model", model, sample, "--uncertainty", "--explore", "--seed", seed) for seed in (1, 1, 2)
    ]
    assert runs[0].out == runs[1].out != runs[2].out and runs[0].out.startswith("id,click,uncertainty,sample\n")
    p, variance, drawn = np.array(rows_of(runs[0].out)[1:], float)[:, 1:].T
    noise = (np.log(drawn / (1 - drawn)) - np.log(p / (1 - p))) / np.sqrt(variance)
    assert (noise.mean(), noise.std()) == pytest.approx((0, 1), abs=0.05)
    assert onlinectr.load(model).sample(sample, seed=1).samples == pytest.approx(drawn, abs=1e-6)


def test_blank_lines_are_answered_only_on_a_watched_pipe(cli, model, sample):
    header, first, second = sample.read_bytes().splitlines()[:3]
    lines = header, first + b"\r\r", b"", b",,,", b"bad", b'"two\n\nlines"' + second[second.index(b",") :], b""
    Path("a.csv").write_bytes(content := b"\n".join(lines) + b"\n")
    titles, one, bad, two = rows_of(cli("predict", "--model", model, "a.csv", "--watch").out)
    assert rows_of(cli("predict", "--model", model, stdin=content).out) == [titles, one, bad, two]
    piped = cli("predict", "--model", model, "--watch", stdin=content)
    assert rows_of(piped.out) == [titles, one, ["", ""], ["", ""], bad, two, ["", ""]] and "is blank" in piped.err


def test_a_closed_pipe_is_no_error(model, sample):
    with start("predict", "--model", model, *[sample] * 20) as process:
        process.stdout.readline()
        process.stdout.close()
        assert b"rror" not in process.stderr.read()
    assert process.returncode == 0


def test_an_interrupt_ends_the_run_and_saves_nothing(model, sample):
    before = Path(model).read_bytes()
    with start("fit", "--model", model, "--resume") as process:
        for _ in range(5):  # more than a pipe holds, so the command is surely running
            process.stdin.write(sample.read_bytes())
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130 and b"Traceback" not in process.stderr.read()
    assert Path(model).read_bytes() == before


def test_rows_to_evaluate_may_lack_the_weight(cli):
    for name, title, cell in ("weighted", ",sample_weight", ",3"), ("ones", ",sample_weight", ",1"), ("plain", "", ""):
        Path(name).write_text(f"click,site{title}\n" + "".join(f"{n % 2},s{n % 3}{cell}\n" for n in range(40)))
    cli("fit", "weighted", "--bits", 10, "--model", "m")
    plain, ones = (cli("eval", name, "--model", "m", "--json") for name in ("plain", "ones"))
    assert plain.metrics == ones.metrics and "each row has a weight of 1" in plain.err
