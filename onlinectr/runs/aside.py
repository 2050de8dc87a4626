"""Watchers that the learner needn't wait for."""

import contextlib
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from onlinectr.model import Model
from onlinectr.training import Step, Summary, Watcher

STEPS_BEHIND = 4


class Aside(Watcher):
    """Runs watchers on a thread of their own, a few steps behind. Only in `finish` may they use the model."""

    def __init__(self, watchers: Sequence[Watcher], files: contextlib.ExitStack) -> None:
        self.watchers = watchers
        self.thread = files.enter_context(ThreadPoolExecutor(1))
        self.pending: deque[Future[object]] = deque()

    def trained(self, step: Step) -> None:
        self.hand_over(step, [watcher.trained for watcher in self.watchers])

    def held_out(self, step: Step) -> None:
        self.hand_over(step, [watcher.held_out for watcher in self.watchers])

    def hand_over(self, step: Step, methods: Sequence[Callable[[Step], object]]) -> None:
        self.pending.append(self.thread.submit(lambda: [method(step) for method in methods]))
        self.catch_up(STEPS_BEHIND)

    def catch_up(self, behind: int) -> None:
        while len(self.pending) > behind:
            self.pending.popleft().result()

    def finish(self, model: Model, summary: Summary) -> None:
        self.catch_up(0)
        for watcher in self.watchers:
            watcher.finish(model, summary)
