"""Which files of a folder are logs, and in what order they are read."""

import logging
import os
import re
from collections.abc import Collection, Container, Iterable, Iterator
from datetime import datetime
from typing import Any, NamedTuple

from onlinectr.logs.lake.table_folders import refuse_table_file
from onlinectr.logs.sources import spark_sink
from onlinectr.logs.sources.urls import decoded, http_errors
from onlinectr.support.wording import counted, without_secrets

log = logging.getLogger(__name__)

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
    files, folders = _entries(folder, outputs)
    uncommitted = set(spark_sink.uncommitted(folder, files))
    return Contents([path for path in files if path not in uncommitted], folders)


def _entries(folder: str, outputs: Collection[str]) -> Contents:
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
    paths, uncommitted, waiting, seen = [], [], [folder], set()
    while waiting:
        files, folders = _entries(parent := waiting.pop(), outputs)
        uncommitted += spark_sink.uncommitted(parent, files)
        paths += files
        waiting += folders
    for path in _without(uncommitted, paths):
        status = os.stat(path)
        if (key := (status.st_dev, status.st_ino or path)) not in seen:
            seen.add(key)
            yield path, status


def _without(uncommitted: list[str], paths: list[str]) -> list[str]:
    """The other paths, in order."""
    if uncommitted:
        files, first = counted(len(uncommitted), "file"), without_secrets(min(uncommitted))
        log.info("left out %s that Spark has not committed, such as %s", files, first)
    return in_order(set(paths).difference(uncommitted))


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
        matches = files.glob(path, detail=True)
        if http and not matches:  # nginx escapes the = of a partition
            matches = files.glob(root + path.removeprefix(root).replace("=", "%3D"), detail=True)
        for name, details in matches.items():
            found |= files.find(name, detail=True) if details["type"] == "directory" else {name: details}
    elif path.endswith("/") if http else files.isdir(path):
        root, found = path.rstrip("/"), files.find(path, detail=True)
    else:
        return None
    for name in found:
        refuse_table_file(name)
    paths = [name for name in found if _is_listed(decoded(files, name).removeprefix(decoded(files, root)))]
    paths = _without(_uncommitted(files, found, paths), paths)
    sizes = {name: found[name].get("size") for name in paths}
    if unsized := [name for name in paths if sizes[name] is None]:  # an index page has none
        with http_errors():
            sizes |= zip(unsized, files.sizes(unsized), strict=True)
    return root, [RemoteFile(name, sizes[name], _modified(found[name])) for name in paths]


def _is_listed(path: str) -> bool:
    """Whether a path within a folder may be a log. An index page also links to itself, in other orders."""
    return not (path.endswith("/") or any(map(is_ignored, path.split("/"))))


def _uncommitted(files: Any, found: Iterable[str], paths: list[str]) -> list[str]:
    """Those of the paths that lie in a sink of Spark's and aren't committed, by all the files that were `found`."""
    sinks: dict[str, list[str]] = {}
    for name in found:
        sink, metadata, _ = name.partition(f"/{spark_sink.METADATA}/")
        if metadata:
            sinks.setdefault(f"{sink}/", []).append(name)
    uncommitted = []
    for sink, lists in sinks.items():
        committed = {
            name for one in spark_sink.current_lists(lists) for name in spark_sink.names_in(one, files.cat(one))
        }
        own = (path for path in paths if path.startswith(sink))
        uncommitted += [path for path in own if os.path.basename(decoded(files, path)) not in committed]
    return uncommitted


def _modified(details: dict[str, Any]) -> int:
    moment = next(filter(None, map(details.get, ("mtime", "LastModified", "last_modified"))), 0)
    seconds = moment.timestamp() if isinstance(moment, datetime) else moment
    return int(seconds * 1e9) if isinstance(seconds, int | float) else 0
