"""Python's keyword arguments as a `Config`."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from onlinectr.api.data import Data, logs_of
from onlinectr.logs.outputs.files import check_paths
from onlinectr.logs.sources.logs import Log
from onlinectr.options.config import Config, Sections, check_names, names_in
from onlinectr.options.following import Following, GivenLogs


def config_of(options: Mapping[str, Any], known: Sequence[str]) -> Config:
    check_names(options, known)
    return Config.parse({name: _simple(value) for name, value in options.items()})


def _simple(value: Any) -> Any:
    """A path as text, and an array or an Index of names as a list."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(value, "tolist") else value


def _outcome_log(name: str, data: Data | None) -> str | None:
    """A join's second log may be any data that the first can be."""
    if data is None or isinstance(data, str | os.PathLike):
        return None if data is None else os.fspath(data)
    given = GivenLogs(f"<{name}>")
    given.logs, _ = logs_of(data)
    return given


def config_for_run(options: Mapping[str, Any], sections: Sections, logs: Sequence[Log], files: bool) -> Config:
    """Rows in memory are strict by default, since the caller can fix them."""
    joined = {name: _outcome_log(name, options[name]) for name in ("clicks", "conversions") if name in options}
    known = [name for name in names_in(*sections.values()) if name not in names_in([Following])]
    config = config_of({**options, **joined}, known)
    check_paths([*(one.name for one in logs if files), *filter(None, joined.values())], config.outputs())
    return config.updated(**{"strict": not (files or config.bad_rows.rejects)} | config.options())
