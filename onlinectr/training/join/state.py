"""A join's entry in a checkpoint. Its clock and its table of clicks have times and ids of rows, and so are private."""

import logging
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import orjson

from onlinectr.batch import Array
from onlinectr.errors import UsageError
from onlinectr.support.notes import from_json, restoring, stored, to_json
from onlinectr.support.saved import Saved
from onlinectr.training.join.journal import Journal, JournalState, Trim, folder_of
from onlinectr.training.join.log_clock import LogClock

log = logging.getLogger(__name__)

JOIN = "join"  # the name of the entry among a model's saved components


@dataclass
class JoinState:
    key: str = stored("key")
    journal: JournalState | None = stored("journal")
    taken: int = stored("taken")  # rows of the journal's first batch that have been released
    waiting: int = stored("waiting")
    rejected: int = stored("rejected")
    followed: bool = stored("followed", True)  # it was saved by --follow, which knows its place in the click log


class JoinCheckpoint(NamedTuple):
    state: JoinState
    clock: LogClock
    matcher: dict[str, Array]

    def save(self) -> Saved:
        clock = np.frombuffer(orjson.dumps(to_json(self.clock)), np.uint8)
        return Saved(to_json(self.state), private=self.matcher | {"clock": clock})


@restoring("the model's click join")
def read_state(saved: Saved) -> JoinState | None:
    return saved.read(JoinState) if saved else None


def read_checkpoint(saved: Saved, key: str, model_path: str | None) -> JoinCheckpoint | None:
    """None if the model has no join, or has lost the clicks that its waiting impressions need."""
    state = read_state(saved)
    if not state:
        return None
    if state.key != key:
        raise UsageError(f"--join-on conflicts with {model_path}, whose impressions wait by {state.key}")
    if not saved.private:
        log.warning(f"the training state is missing, so {state.waiting:,} waiting impressions are lost")
        return None
    with restoring("the model's click join"):
        clock = from_json(LogClock, orjson.loads(saved.private["clock"].tobytes()))
    return JoinCheckpoint(state, clock, saved.private)


def open_journal(model_path: str, state: JoinState | None, trim: Trim) -> Journal:
    """The impressions that wait beside a model. If they are lost, so is `state`'s count of them."""
    if state and state.journal:
        journal = Journal(model_path, state.journal, trim)
        if journal.is_whole():
            return journal
        folder = folder_of(model_path)
        log.warning("%s is gone or is not this checkpoint's, so %d waiting impressions are lost", folder, state.waiting)
        state.taken = state.waiting = 0
    return Journal.after_others(model_path, trim)
