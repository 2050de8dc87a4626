"""The names that rotation gives to a log's older files."""

import contextlib
import os
import re

from onlinectr.sources.logs import Stamp

COMPRESSED = re.compile(r"\.(gz|bz2|xz|zst)\Z")
DATE = r"\d{4}-?\d\d-?\d\d[-_.:T\d]*Z?"


def rotated(path: str) -> dict[str, Stamp]:
    """The rotated files of clicks.log, such as clicks.log.1, clicks.log-20240301.gz and clicks-2024-03-01.log."""
    folder, base = os.path.split(path)
    stem, suffix = map(re.escape, os.path.splitext(base))
    pattern = re.compile(rf"{stem}{suffix}[-_.](\d+|{DATE}|old)|{stem}(\.\d+|[-_.]{DATE}){suffix}")
    names = {name for name in listed(folder) if name.startswith(os.path.splitext(base)[0])}
    found = {}
    for name in names:
        plain = COMPRESSED.sub("", name)
        if pattern.fullmatch(plain) and (plain == name or plain not in names):  # else it is still being compressed
            with contextlib.suppress(FileNotFoundError):
                found[os.path.join(folder, name)] = Stamp.of(os.path.join(folder, name))
    return found


def moved_files(path: str, inode: int) -> list[str]:
    """Where a renamed file may be: the files in the log's folder that have a similar name or the same inode."""
    stem, found = os.path.splitext(os.path.basename(path))[0], []
    for folder in {os.path.dirname(path), os.path.dirname(os.path.realpath(path))}:
        with contextlib.suppress(OSError), os.scandir(folder or ".") as entries:
            near = (entry for entry in entries if entry.name.startswith(stem) or entry.inode() == inode)
            found += [os.path.join(folder, entry.name) for entry in near if entry.is_file()]
    return found


def listed(folder: str) -> list[str]:
    try:
        return os.listdir(folder or ".")
    except FileNotFoundError:
        return []


def age(name: str, stamp: Stamp) -> tuple[bool, int, int]:
    """A sort key, oldest first. Compression may reset a file's time, and logrotate gives the newest file number 1."""
    return not COMPRESSED.search(name), stamp.modified, -number_of(name)


def number_of(name: str) -> int:
    """2 for clicks.log.2.gz, and 0 for a file that isn't numbered."""
    found = re.search(r"\.(\d{1,5})\Z", COMPRESSED.sub("", name))
    return int(found[1]) if found else 0
