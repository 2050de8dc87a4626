import resource
import subprocess
from pathlib import Path

import pytest

from tests.conftest import COMMAND


@pytest.mark.parametrize("option", ["--predictions", "--noise-out"])
def test_a_failed_run_leaves_the_old_output(cli, sample, option):
    Path("old.csv").write_text("yesterday's")
    assert cli("fit", sample, "--holdout-day", 11, option, "old.csv", "--bits", 16).status == 1
    assert Path("old.csv").read_text() == "yesterday's" and list(Path().iterdir()) == [Path("old.csv")]


def test_a_failed_write_names_the_file(cli, sample):
    done = subprocess.run(
        [*COMMAND, "fit", sample, "--predictions", "p.csv", "--bits", "16"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)),
        capture_output=True,
    )
    assert done.returncode == 1 and b"can't write p.csv" in done.stderr and not list(Path().iterdir())


def test_an_empty_path_is_refused(cli, sample):
    result = cli("fit", sample, "--model", "")
    assert result.status == 2 and "not a path" in result.err
