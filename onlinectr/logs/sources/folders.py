"""Which files of a folder are logs, and in what order they are read."""

import os
import re
from collections.abc import Collection, Container, Iterable, Iterator
from datetime import datetime
from typing import Any, NamedTuple

from onlinectr.logs.lake.table_folders import refuse_table_file

COMPRESSED = re.compile(r"\.(gz|bz2|xz|zst)\Z")
# As in Hadoop and Spark, `_SUCCESS` and `_temporary` are hidden, but a partition such as `_key=1` is not.
HIDDEN = re.compile(r"\.|_[^=]*\Z")
TEMPORARY = re.compile(
    r"(?i)(\.(tmp|temp|part|partial|filepart|crdownload|inprogress|_copying_|crc|swp|lock)|~|_\$folder\$)\Z"
)


class Contents(NamedTuple):
    files: list[str]
    folders: list[str]


def is_ignored(name: str) -> bool:
    return bool(HIDDEN.match(name) or TEMPORARY.search(name))


def natural(path: str) -> list[str | int]:
    """A sort key that takes a run of digits as a number, so that `hour=2` comes before `hour=10`."""
    parts = re.split(r"([0-9]+)", path.replace("/", "\0"))
    return [int(part) if at % 2 else part for at, part in enumerate(parts)]


def in_order(paths: Iterable[str]) -> list[str]:
    return sorted(sorted(paths), key=natural)


def is_beside_original(path: str, paths: Container[str]) -> bool:
    """Whether this is `x.gz` beside `x`, as while it is being compressed."""
    plain = COMPRESSED.sub("", path)
    return plain != path and plain in paths


def contents(folder: str, outputs: Collection[str]) -> Contents:
    """What lies directly in a folder. `outputs` are the real paths of the run's own files and folders."""
    found, own = Contents([], []), set(map(os.path.basename, outputs))
    with os.scandir(folder) as entries:
        for entry in entries:
            refuse_table_file(entry.path)
            if is_ignored(entry.name) or (entry.name in own and os.path.realpath(entry) in outputs):
                continue
            if entry.is_file():
                found.files.append(entry.path)
            elif entry.is_dir() and not (entry.is_symlink() and _contains(os.path.realpath(entry), folder)):
                found.folders.append(entry.path)
    return found


def _contains(real: str, folder: str) -> bool:
    """Whether a link in `folder` leads back to a folder on the way there."""
    parent = os.path.dirname(folder := os.path.abspath(folder))
    return os.path.realpath(folder) == real or (parent != folder and _contains(real, parent))


def files_in(folder: str, outputs: Collection[str]) -> Iterator[tuple[str, os.stat_result]]:
    """A folder's logs at any depth, in natural order. A file that links lead to more than once is given once."""
    paths, waiting, seen = [], [folder], set()
    while waiting:
        files, folders = contents(waiting.pop(), outputs)
        paths += files
        waiting += folders
    for path in in_order(paths):
        status = os.stat(path)
        if (key := (status.st_dev, status.st_ino or path)) not in seen:
            seen.add(key)
            yield path, status


class RemoteFile(NamedTuple):
    path: str
    size: int | None
    modified: int  # nanoseconds, or 0 if that isn't known


def files_at(files: Any, path: str) -> tuple[str, list[RemoteFile]] | None:
    """The folder that a URL names or that its glob starts in, and its logs in order. None if it names one file."""
    http = "http" in files.protocol  # where a ? starts the query, and only a last / tells a folder from a page
    wildcard = re.search(r"[*?\[]", path.partition("?")[0] if http else path)
    found: dict[str, Any] = {}
    if wildcard and (http or not files.exists(path)):
        root = path[: wildcard.start()].rpartition("/")[0]
        for name, details in files.glob(path, detail=True).items():
            found |= files.find(name, detail=True) if details["type"] == "directory" else {name: details}
    elif path.endswith("/") if http else files.isdir(path):
        root, found = path.rstrip("/"), files.find(path, detail=True)
    else:
        return None
    for name in found:
        refuse_table_file(name)
    paths = (name for name in found if not any(map(is_ignored, name.removeprefix(root).split("/"))) and name[-1] != "/")
    return root, [RemoteFile(name, found[name].get("size"), _modified(found[name])) for name in in_order(paths)]


def _modified(details: dict[str, Any]) -> int:
    moment = next(filter(None, map(details.get, ("mtime", "LastModified", "last_modified"))), 0)
    seconds = moment.timestamp() if isinstance(moment, datetime) else moment
    return int(seconds * 1e9) if isinstance(seconds, int | float) else 0
