"""The files that a Spark streaming job has committed. A task that failed leaves others, whose rows its retry repeats.

The job lists each batch's files in `_spark_metadata/BATCH`, and at times those of all batches in `BATCH.compact`: a
line with the format's version, and then a JSON object for each file.
"""

import functools
import os
import re
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import unquote

import orjson

from onlinectr.errors import DataError

METADATA = "_spark_metadata"
BATCH = re.compile(r"(\d+)(\.compact)?")


def current_lists(paths: Iterable[str]) -> list[str]:
    """Among the files of a metadata folder, the latest compact list and those of the batches since."""
    batches = {path: found for path in paths if (found := BATCH.fullmatch(os.path.basename(path)))}
    first = max((int(found[1]) for found in batches.values() if found[2]), default=0)
    return [path for path, found in batches.items() if int(found[1]) >= first]


def names_in(path: str, text: bytes) -> frozenset[str]:
    """Without their folders, since the sink may have been moved. A task gives its files a name of their own."""
    try:
        entries = [orjson.loads(line) for line in text.splitlines()[1:] if line.strip()]
        return frozenset(unquote(os.path.basename(one["path"])) for one in entries if one.get("action") != "delete")
    except (ValueError, LookupError, TypeError, AttributeError):
        raise DataError(f"{path} is damaged, so it isn't known which files Spark has committed") from None


def uncommitted(folder: str, paths: list[str]) -> list[str]:
    """Those of a local folder's files that Spark hasn't committed, if the folder is a sink or a partition of one."""
    sink = os.path.abspath(folder)
    while "=" in os.path.basename(sink) and not os.path.isdir(f"{sink}/{METADATA}"):
        sink = os.path.dirname(sink)
    if not (paths and os.path.isdir(metadata := f"{sink}/{METADATA}")):
        return []
    lists = current_lists(f"{metadata}/{name}" for name in os.listdir(metadata))
    committed = [_names_at(path, os.stat(path).st_mtime_ns) for path in lists]
    return [path for path in paths if not any(os.path.basename(path) in names for names in committed)]


@functools.lru_cache(16)  # Spark compacts its lists every 10 batches
def _names_at(path: str, modified: int) -> frozenset[str]:
    return names_in(path, Path(path).read_bytes())
