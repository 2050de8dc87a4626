"""A join's state in a model, and the folder beside the model that holds the waiting impressions."""

import logging
from dataclasses import dataclass
from pathlib import Path

from onlinectr.errors import UsageError
from onlinectr.model.model import Model
from onlinectr.support.notes import Note, stored
from onlinectr.training.join.clock import LogClock
from onlinectr.training.join.journal import Journal, JournalState

log = logging.getLogger(__name__)

ARRAYS = "join."  # before the names of the matcher's arrays among a model's extras


@dataclass
class JoinState:
    key: str = stored("key")
    journal: JournalState | None = stored("journal")
    clock: LogClock = stored("clock")
    taken: int = stored("taken")  # rows of the journal's first batch that have been released
    waiting: int = stored("waiting")
    rejected: int = stored("rejected")
    followed: bool = stored("followed", True)  # it was saved by --follow, which knows its place in the click log


JOIN_STATE = Note("join", JoinState)


def saved_state(model: Model, key: str, path: str | None) -> JoinState | None:
    state = JOIN_STATE.read(model.notes)
    if state and state.key != key:
        raise UsageError(f"--join-on conflicts with {path}, whose impressions wait by {state.key}")
    return state


def folder_of(model_path: str) -> Path:
    return Path(f"{Path(model_path).resolve()}.waiting")


def open_journal(model_path: str, state: JoinState | None) -> Journal:
    """The impressions that wait beside a model. If they are lost, so is `state`'s count of them."""
    folder = folder_of(model_path)
    if state and state.journal:
        if (journal := Journal(folder, state.journal)).is_whole():
            return journal
        log.warning("%s is gone or is not this checkpoint's, so %d waiting impressions are lost", folder, state.waiting)
        state.taken = state.waiting = 0
    return Journal.after_others(folder)
