"""A service's checkpoints. Learning stops only to copy the model, which another thread then writes."""

import contextlib
import copy
import time
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from onlinectr.logs.outputs.files import write_errors
from onlinectr.model import checkpoints, state_folder, store
from onlinectr.support.saved import SavedComponents
from onlinectr.training.loop import LearningLoop

LARGEST_COPY = 1 << 29  # bytes; learning waits for a larger model to be written, so that it needs no more memory


class PendingCheckpoint(NamedTuple):
    position: object
    components: SavedComponents
    written: Future[None]


class Checkpointer:
    """Makes one checkpoint at a time, and keeps copies of the last `keep`. The caller holds `store.writing(path)`."""

    def __init__(self, loop: LearningLoop, path: str | None, keep: int | None, files: contextlib.ExitStack) -> None:
        self.loop = loop
        self.path = path
        self.keep = keep
        self.thread = files.enter_context(ThreadPoolExecutor(1, "checkpoint"))
        self.pending: PendingCheckpoint | None = None
        self.position: object = None  # the source's, in the last checkpoint
        self.finished: float | None = None  # when the last one was
        self.pause: float | None = None  # the seconds for which the last one stopped the learning

    def begin(self, position: object) -> None:
        """Start one between two batches, unless the last has this position. That one must have been finished."""
        if not self.path or position == self.position:
            return
        began = time.monotonic()
        components = self.loop.saved_components()
        contents = store.unpacked_contents(self.loop.model, components)
        is_copied = sum(tensor.nbytes for tensor in contents.tensors.values()) <= LARGEST_COPY
        if is_copied:
            contents = copy.deepcopy(contents)
        written = self.thread.submit(self.write, contents, self.path, self.loop.counts.summary()["read"])
        self.pending = PendingCheckpoint(position, components, written)
        if not is_copied:
            self.finish()
        self.pause = time.monotonic() - began

    def write(self, contents: store.ModelContents, path: str, rows: int) -> None:
        store.write(contents.packed(), path)
        if self.keep:
            with write_errors(str(checkpoints.folder_of(path))):
                checkpoints.keep(path, rows, self.keep)
            state_folder.prune(path)

    @property
    def is_writing(self) -> bool:
        return self.pending is not None and not self.pending.written.done()

    def finish(self) -> None:
        """Wait for the checkpoint that was begun, if any, and tell the components. Raises the error of its writing."""
        if self.pending is None:
            return
        pending, self.pending = self.pending, None
        pending.written.result()
        self.loop.committed(pending.components)
        self.position = pending.position
        self.finished = time.time()
