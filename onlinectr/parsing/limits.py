"""How much a log may hold. Each is far above real use, and keeps memory flat whatever the input."""

from onlinectr.errors import DataError

ROW_BYTES = 1 << 20
ROW_LINES = 1000  # that the quoted cells of one row may span
COLUMNS = 4096
JSON_DEPTH = 32
TITLE_LINES = 50  # above the header


def too_long(source: str, line: int) -> DataError:
    return DataError(f"{source}, line {line}: the row is longer than the limit of 1 MiB. Is this a log, a row a line?")


def check_width(source: str, columns: int) -> None:
    if columns > COLUMNS:
        raise DataError(f"{source} has more columns than the limit of {COLUMNS:,}")
