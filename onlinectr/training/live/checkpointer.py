"""A service's checkpoints. Learning stops only to copy the model, which another thread then writes."""

import contextlib
import copy
import math
import time
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from onlinectr.batch import Array
from onlinectr.logs.outputs.files import write_errors
from onlinectr.model import checkpoints, state_folder, store
from onlinectr.support.cores import each, pieces
from onlinectr.support.saved import SavedComponents
from onlinectr.training.loop import LearningLoop

LARGEST_COPY = 1 << 29  # bytes; learning waits for a larger model to be written, so that it needs no more memory
ALIGNMENT = 64  # bytes
SHARED_COPY = 1 << 20  # bytes from which two threads copy an array


class PendingCheckpoint(NamedTuple):
    position: object
    components: SavedComponents
    written: Future[None]


class CopyBuffer:
    """Memory that each checkpoint's copy reuses, since fresh pages take several times as long to fill."""

    def __init__(self) -> None:
        self.memory = np.empty(LARGEST_COPY, np.uint8)  # only the part that is used takes any

    def prepare(self, size: int) -> None:
        """Have the system supply the pages for a copy of this size."""
        if size <= len(self.memory):
            self.memory[:size].fill(0)

    def copy(self, contents: store.ModelContents) -> store.ModelContents | None:
        """It lasts until the next is made. None if it wouldn't fit."""
        if sum(tensor.nbytes + ALIGNMENT for tensor in contents.tensors.values()) > len(self.memory):
            return None
        tensors, start = {}, 0
        for name, tensor in contents.tensors.items():
            tensors[name] = np.ndarray(tensor.shape, tensor.dtype, self.memory, start)
            copy_array(tensor.reshape(-1), tensors[name].reshape(-1))
            start += math.ceil(tensor.nbytes / ALIGNMENT) * ALIGNMENT
        return store.ModelContents(copy.deepcopy(contents.description), tensors)


def copy_array(source: Array, target: Array) -> None:
    each(lambda half: np.copyto(target[half], source[half]), pieces(len(source), 2), source.nbytes >= SHARED_COPY)


class Checkpointer:
    """Makes one checkpoint at a time, and keeps copies of the last `keep`. The caller holds `store.writing(path)`."""

    def __init__(self, loop: LearningLoop, path: str | None, keep: int | None, files: contextlib.ExitStack) -> None:
        self.loop = loop
        self.path = path
        self.keep = keep
        self.thread = files.enter_context(ThreadPoolExecutor(1, "checkpoint"))
        self.buffer = CopyBuffer()
        size = sum(array.nbytes for array in loop.model.live_arrays().values()) if path else 0
        self.prepared = self.thread.submit(self.buffer.prepare, size)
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
        self.prepared.result()
        copied = self.buffer.copy(contents)
        written = self.thread.submit(self.write, copied or contents, self.path, self.loop.counts.summary()["read"])
        self.pending = PendingCheckpoint(position, components, written)
        if not copied:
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
