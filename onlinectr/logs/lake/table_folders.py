"""Recognises a table's folder. It must not be read as a plain one, since it also holds files that the table dropped."""

import contextlib
import importlib
import logging
import os
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from onlinectr.errors import DataError
from onlinectr.logs.sources.urls import filesystem
from onlinectr.support.wording import without_secrets

if TYPE_CHECKING:
    from onlinectr.logs.lake.versions import LakeTable

log = logging.getLogger(__name__)


class Marker(NamedTuple):
    """The subfolder by which a table is recognised, and a pattern for the name of a file in it."""

    folder: str
    file: str


# Hudi and Delta can write another format's metadata beside their own, so the order matters.
MARKERS = {
    "Hudi": Marker(".hoodie", r"hoodie\.properties"),
    "Delta": Marker("_delta_log", r"\d{20}\.[^/]*"),
    "Iceberg": Marker("metadata", r"v?\d+[^/]*\.metadata\.json(\.gz)?"),
}
WITHIN_TABLE = re.compile(r"data|.*[=*?\[].*")  # Iceberg's folder of data files, a partition, or a glob


class TableInFolder(DataError):
    def __init__(self, folder: str, kind: str) -> None:
        super().__init__(
            f"{without_secrets(folder)} is a table in {kind} format, which can't be read as part of a folder of files. "
            "Name the table itself"
        )
        self.folder = folder


def table_at(path: str) -> "LakeTable | None":
    """The table at a local path or a URL, if there is one. One of an Iceberg table's metadata files also names it."""
    if metadata_file := re.fullmatch(rf"(.+)/metadata/({MARKERS['Iceberg'].file})", path):
        return _opened("Iceberg", metadata_file[1], metadata_file[2])
    if path.startswith(("http://", "https://")) and not path.endswith("/"):
        return None
    if kind := _kind_of(path):
        return _opened(kind, path)
    is_file = os.path.isfile(path)
    for folder in _enclosing(path if "://" in path else os.path.abspath(path), is_file):
        if not (kind := _kind_of(folder)):
            continue
        problem = f"part of the {kind} table {without_secrets(folder)}, whose folder also keeps the files that it drops"
        if not is_file:
            raise DataError(f"{without_secrets(path)} is {problem}. Name the table itself")
        log.warning("a file that was named is %s. To read just its current rows, name the table itself", problem)
    return None


def refuse_table_file(path: str) -> None:
    """For a path that was found within a plain folder."""
    for kind, marker in MARKERS.items():
        ending = f"/{marker.file}" if kind == "Iceberg" else "(/.*)?"  # `metadata` alone is a common name
        if marker.folder in path and (found := re.fullmatch(f"(.*)/{re.escape(marker.folder)}{ending}", path)):
            raise TableInFolder(found[1], kind)


def names_in(folder: str) -> list[str]:
    """What lies directly in a local folder or at a URL."""
    if "://" not in folder:
        return os.listdir(folder)
    files, path = filesystem(f"{folder}/")
    files.invalidate_cache()
    return [name.rstrip("/").rpartition("/")[2] for name in files.ls(path, detail=False)]


def _kind_of(folder: str) -> str | None:
    for kind, marker in MARKERS.items():
        with contextlib.suppress(Exception):  # a path that can't be read at all is reported when it is read as files
            if any(re.fullmatch(marker.file, name) for name in names_in(f"{folder.rstrip('/')}/{marker.folder}")):
                return kind
    return None


def _enclosing(path: str, is_file: bool) -> Iterator[str]:
    """The folders above a path that could be its table's."""
    folder, _, name = path.rstrip("/").rpartition("/")
    if (is_file or WITHIN_TABLE.fullmatch(name)) and not folder.endswith(("/", ":")) and folder:
        yield folder
        yield from _enclosing(folder, is_file=False)


def _opened(kind: str, folder: str, *options: str) -> "LakeTable":
    name, extra = without_secrets(folder), kind.lower()
    if kind == "Hudi":
        raise DataError(f"{name} is a Hudi table, which can't be read. Export its current rows as Parquet")
    try:
        module = importlib.import_module(f"onlinectr.logs.lake.{extra}")
    except ImportError:
        raise DataError(f"{name} is a table in {kind} format. To read it: pip install 'onlinectr[{extra}]'") from None
    table: LakeTable = getattr(module, f"{kind}History")(folder.rstrip("/"), *options)
    table.refresh()
    return table
