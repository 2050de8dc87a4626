"""Formats Python values as the text that a log would hold. Only the encoder interprets that text."""

import datetime
import sys
from collections.abc import Mapping, Set
from typing import Any

import numpy as np
import orjson


def plain(value: Any) -> Any:
    """A JSON-compatible substitute for a value, formatted as pandas would format it in CSV."""
    if isinstance(value, np.floating):
        return float(str(value))  # the shortest digits at its own precision
    if isinstance(value, np.datetime64 | np.timedelta64):
        return value.astype(f"{value.dtype.char}8[us]").item()
    if isinstance(value, np.generic):
        return value.item()
    if (pandas := sys.modules.get("pandas")) and (value is pandas.NA or value is pandas.NaT):
        return None
    if isinstance(value, datetime.datetime):
        return datetime.datetime.isoformat(value, " ").removesuffix(" 00:00:00")
    if isinstance(value, datetime.timedelta):
        return f"{value.days} days {(datetime.datetime.min + value % datetime.timedelta(1)).time()}"
    if isinstance(value, bytes | bytearray):
        return value.decode()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Set):
        return sorted(value, key=str)
    if isinstance(value, np.ndarray | tuple):
        return list(value)
    if type(value).__str__ is object.__str__ and type(value).__repr__ is object.__repr__:
        raise TypeError(f"{type(value).__name__} has no text but its address")
    return str(value)


LEFT_TO_PLAIN = orjson.OPT_PASSTHROUGH_DATETIME | orjson.OPT_PASSTHROUGH_DATACLASS


def as_request(row: Any) -> bytes:
    """For the scorer. Unlike `as_json`, it raises TypeError for a key that is no text, or an integer past 64 bits."""
    return orjson.dumps({"context": row}, plain, LEFT_TO_PLAIN)


def as_json(value: Any) -> bytes:
    try:
        return orjson.dumps(value, plain, LEFT_TO_PLAIN)
    except TypeError:
        return orjson.dumps(_within_json(value), plain, LEFT_TO_PLAIN)


def _within_json(value: Any) -> Any:
    """Keys as text, and integers too, since orjson refuses those past 64 bits."""
    if isinstance(value, Mapping):
        return {str(key): _within_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_within_json(item) for item in value]
    return str(value) if type(value) is int else value


def as_cell(value: Any) -> bytes:
    """The text that the JSON reader would find for a value."""
    text = as_json(value)
    return orjson.loads(text).encode() if text.startswith(b'"') else text
