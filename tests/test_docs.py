"""Every `sh` and `python` block of the manual runs, page by page, in a folder that has the sample logs."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from onlinectr.cli.dispatch import cli
from tests.conftest import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
OTHER_PAGES = [ROOT / "CHANGELOG.md", ROOT / "bench/README.md", *sorted((ROOT / "onlinectr").rglob("*.md"))]
BLOCK = re.compile(r"^```(sh|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def steps(page):
    """The page's blocks in order. Python blocks share their names, so a run of them is one program."""
    merged = []
    for language, code in BLOCK.findall(page.read_text()):
        if merged and merged[-1][0] == language == "python":
            code = merged.pop()[1] + code
        merged.append((language, code))
    return merged


@pytest.mark.parametrize("page", [page for page in PAGES if steps(page)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    shutil.copytree(ROOT / "sample_logs", tmp_path / "sample_logs")
    settings = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for language, code in steps(page):
        command = ["bash", "-euc", code] if language == "sh" else [sys.executable, "-c", code]
        done = subprocess.run(command, cwd=tmp_path, env=settings, stdin=subprocess.DEVNULL, capture_output=True)
        assert done.returncode == 0, f"{code}\n{done.stderr.decode()}"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", re.sub(r"(?ms)^```.*?^```", "", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, *OTHER_PAGES], ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_every_option_is_in_the_manual():
    options = {name for command in cli.commands.values() for one in command.params for name in one.opts}
    written = set(re.findall(r"--[\w-]+", "".join(page.read_text() for page in PAGES)))
    assert options - written == {"paths"}


def test_the_production_page_suits_arm_and_older_systemd():
    page = (ROOT / "docs/production.md").read_text()
    stages = re.search(r"(?s)```dockerfile\n(.*?)```", page)[1].split("FROM ")
    assert all("AS amd64" in stage for stage in stages if "x86" in stage) and "TARGETARCH" in stages[-1]
    assert "--kill-whom" not in page  # systemd has it only from version 252, and still takes --kill-who
