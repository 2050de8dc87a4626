"""Renders the report in a subprocess.

Importing matplotlib takes as long as learning two million rows, and on a thread it would hold up the learner just as
long. A process does it while the log is read, and keeps matplotlib's global settings out of the caller's program.
"""

import contextlib
import os
import pickle
import subprocess
import sys
from pathlib import Path
from typing import Self

from onlinectr.analysis.report.page_content import PageContent
from onlinectr.errors import OutputError
from onlinectr.logs.outputs.files import create


class RenderProcess:
    """The subprocess, started when the run starts. It draws `content` when it exits, after the model is saved."""

    def __init__(self, path: str) -> None:
        self.path = Path(path)
        self.content: PageContent | None = None
        if not os.access(self.path if self.path.exists() else self.path.parent, os.W_OK):
            raise OutputError(f"can't write {path}: permission denied")
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "onlinectr.analysis.report.page"],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "MPLBACKEND": "svg"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
        os.setpriority(os.PRIO_PROCESS, self.process.pid, os.nice(0) + 10)  # the learner's threads go first

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        with self.process, contextlib.ExitStack() as stack:
            stack.callback(self.process.kill)
            if self.content and isinstance(error, OutputError | None):
                self.draw(self.content)

    def write(self, content: PageContent) -> None:
        self.content = content

    def draw(self, content: PageContent) -> None:
        page, complaint = self.process.communicate(pickle.dumps(content))
        if self.process.returncode:
            cause = complaint.decode(errors="replace").strip().rpartition("\n")[2]
            raise OutputError(f"can't draw {self.path}: {cause or 'the drawing process was stopped'}")
        with contextlib.ExitStack() as files:
            create(str(self.path), files).write(page)
