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
MOST_FRESH = 1 << 23  # bytes of fresh memory that learning may wait for


class PendingCheckpoint(NamedTuple):
    position: object
    components: SavedComponents
    written: Future[None]


class CopyBuffer:
    """Memory that each checkpoint's copy reuses, since fresh pages take several times as long to fill."""

    def __init__(self) -> None:
        self.memory = np.empty(LARGEST_COPY, np.uint8)  # only the part that is used takes any
        self.prepared = 0  # bytes

    def prepare(self, size: int) -> None:
        """Have the system supply the pages for a copy of this size."""
        self.memory[self.prepared : size].fill(0)
        self.prepared = size

    def copy(self, tensors: dict[str, Array]) -> dict[str, Array]:
        """The copies last until the next are made."""
        copies, start = {}, 0
        for name, tensor in tensors.items():
            copies[name] = np.ndarray(tensor.shape, tensor.dtype, self.memory, start)
            copy_array(tensor.reshape(-1), copies[name].reshape(-1))
            start += aligned_size(tensor)
        return copies


def aligned_size(tensor: Array) -> int:
    return math.ceil(tensor.nbytes / ALIGNMENT) * ALIGNMENT


def to_copy(contents: store.ModelContents, path: str) -> dict[str, Array]:
    """The tensors that have yet to be written, and that learning could change meanwhile."""
    unwritten = {name: tensor for name, tensor in contents.tensors.items() if not state_folder.has_fixed(path, name)}
    return {name: tensor for name, tensor in unwritten.items() if tensor.flags.writeable or not tensor.flags.owndata}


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
        self.preparing: Future[None] | None = None  # the buffer, for the checkpoint that is due
        self.pending: PendingCheckpoint | None = None
        self.position: object = None  # the source's, in the last checkpoint
        self.finished: float | None = None  # when the last one was
        self.pause: float | None = None  # the seconds for which the last one stopped the learning

    def advance(self, position: object) -> None:
        """Take the checkpoint that is due a step further, between two batches, without waiting for the thread."""
        if self.pending:
            if self.pending.written.done():
                self.finish()
        elif not self.preparing or self.preparing.done():
            self.begin(position)

    @property
    def is_under_way(self) -> bool:
        return bool(self.preparing or self.pending)

    def begin(self, position: object) -> None:
        """Start one, unless the last has this position. If the buffer must grow, it does so first, while rows go on."""
        was_put_off, self.preparing = self.preparing is not None, None
        if not self.path or position == self.position:
            return
        began = time.monotonic()
        components = self.loop.saved_components()
        contents = store.unpacked_contents(self.loop.model, components)
        changing = to_copy(contents, self.path)
        size = sum(map(aligned_size, changing.values()))
        if size > LARGEST_COPY:
            self.submit(position, components, contents)
            self.finish()
        elif size > self.buffer.prepared + MOST_FRESH and not was_put_off:
            self.preparing = self.thread.submit(self.buffer.prepare, size)
        else:
            tensors = contents.tensors | self.buffer.copy(changing)
            self.submit(position, components, store.ModelContents(copy.deepcopy(contents.description), tensors))
        self.pause = time.monotonic() - began

    def save(self, position: object) -> None:
        """Make one and wait for it, which needs no copy. The last one must have been finished."""
        if not self.path or position == self.position:
            return
        began = time.monotonic()
        components = self.loop.saved_components()
        self.submit(position, components, store.unpacked_contents(self.loop.model, components))
        self.finish()
        self.pause = time.monotonic() - began

    def submit(self, position: object, components: SavedComponents, contents: store.ModelContents) -> None:
        assert self.path
        written = self.thread.submit(self.write, contents, self.path, self.loop.counts.summary()["read"])
        self.pending = PendingCheckpoint(position, components, written)

    def write(self, contents: store.ModelContents, path: str, rows: int) -> None:
        store.write(contents.packed(), path)
        if self.keep:
            with write_errors(str(checkpoints.folder_of(path))):
                checkpoints.keep(path, rows, self.keep)
            state_folder.prune(path)

    def finish(self) -> None:
        """Wait for the checkpoint that was begun, if any, and tell the components. Raises the error of its writing."""
        if self.pending is None:
            return
        pending, self.pending = self.pending, None
        pending.written.result()
        self.loop.committed(pending.components)
        self.position = pending.position
        self.finished = time.time()
