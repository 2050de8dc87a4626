"""`fit --follow --export`: exports each checkpoint in another process, so that learning doesn't wait for it."""

import logging
import os
import subprocess
import sys
from concurrent.futures import Future, ThreadPoolExecutor

from onlinectr.errors import OutputError
from onlinectr.support.saved import Component, SavedComponents

log = logging.getLogger(__name__)


class Exporter(Component):
    """Each export reads the model's file, so one that is slow skips the checkpoints in between."""

    def __init__(self, model_path: str, path: str) -> None:
        self.model_path = model_path
        self.path = path
        self.thread = ThreadPoolExecutor(1, "exporter")
        self.latest: Future[str] | None = None

    def committed(self, saved: SavedComponents) -> None:
        if self.latest:
            self.latest.cancel()  # unless it has begun
        self.latest = self.thread.submit(self.export_or_warn)

    def export_or_warn(self) -> str:
        error = self.export()
        if error:
            log.warning("%s. Learning goes on, and it will be tried again", error)
        return error

    def export(self) -> str:
        """Returns what went wrong, or the empty text."""
        command = [
            sys.executable,
            "-P",
            "-m",
            "onlinectr",
            "export",
            f"--model={self.model_path}",
            f"--out={self.path}",
        ]
        settings = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        try:
            # In its own session, Ctrl-C doesn't reach it.
            done = subprocess.run(
                command, env=settings, stdin=subprocess.DEVNULL, capture_output=True, text=True, start_new_session=True
            )
        except OSError as error:
            return f"--export failed: {error}"
        if not done.returncode:
            return ""
        reason = done.stderr.rpartition("error: ")[2].strip()
        return f"--export failed: {reason or f'status {done.returncode}'}"

    def finish(self) -> None:
        """Wait for the last export. The signal that stops a service may have reached that too, so it gets two tries."""
        self.thread.shutdown()
        if self.latest and self.latest.result() and (error := self.export()):
            raise OutputError(f"{error}. The model was saved as {self.model_path}")
