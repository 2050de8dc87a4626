import sys

from onlinectr.cli import progress
from onlinectr.model.steps import Progress


def test_the_bar_shows_only_once_the_work_has_lasted(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    for patience, shown in (60, False), (-1, True):
        monkeypatch.setattr(progress, "PATIENCE", patience)
        with progress.progress_bar() as tell:
            tell(Progress("learning", [], 1234))
        assert ("1,234 rows" in capsys.readouterr().err) == shown
