from pathlib import Path

import pytest

from onlinectr.logs.formats.blocks import BLOCK_LINES


@pytest.mark.parametrize("line", ["model = 3", "rejects = ['a']", "bits = 16.5", "bits = inf", "cluster = false"])
def test_a_value_of_the_wrong_kind_is_named_with_its_file(cli, sample, line):
    Path("fit.toml").write_text(line)
    result = cli("fit", sample, "--config", "fit.toml")
    assert result.status == 2 and f"fit.toml: --{line.split()[0]}" in result.err


def test_a_file_from_notepad_is_read_and_the_command_line_wins(cli, sample):
    Path("fit.toml").write_bytes(b"\xef\xbb\xbfbits = 16\r\nholdout-day = 2024-03-10\r\n")
    assert cli("fit", sample, "--config", "fit.toml", "--json").json["holdout"]["day"] == "2024-03-10"
    assert cli("fit", sample, "--config", "fit.toml", "--json", "--holdout-last", 7).json["holdout"]["rows"] == 7


@pytest.mark.parametrize("option", ["--overwrite", "--resume"])
def test_what_to_do_with_a_model_needs_one(cli, sample, option):
    result = cli("fit", sample, option)
    assert result.status == 2 and f"{option} needs --model" in result.err


def test_threads_change_no_figure_and_no_prediction(cli, sample):
    header, *rows = sample.read_bytes().splitlines(keepends=True)
    Path("blocks.csv").write_bytes(header + b"".join(rows) * (4 * BLOCK_LINES // len(rows)))

    def fit(threads):
        result = cli("fit", "blocks.csv", "--bits", 16, "--threads", threads, "--predictions", "p.csv", "--json")
        return result.metrics, Path("p.csv").read_bytes()

    assert fit(1) == fit(2) == fit(4)
