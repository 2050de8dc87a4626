"""Limits on the input. Each is far above real use, and keeps memory bounded."""

from onlinectr.errors import DataError

ROW_BYTES = 1 << 20
ROW_LINES = 1000  # that the quoted cells of one row may span
COLUMNS = 4096
JSON_DEPTH = 32
TITLE_LINES = 50  # above the header
SAMPLE_ROWS = 1000  # the first rows, from which the columns and their roles are found


class PastLimit(DataError):
    """A row exceeds a limit."""

    def __init__(self, source: str, line: int, reason: str) -> None:
        super().__init__(source, line, reason)
        self.source, self.line, self.reason = source, int(line), reason

    def __str__(self) -> str:
        return f"{self.source}, line {self.line}: {self.reason}"


def too_long(source: str, line: int) -> PastLimit:
    return PastLimit(source, line, f"the row is longer than the limit of {ROW_BYTES >> 20} MiB")


def check_width(source: str, columns: int) -> None:
    if columns > COLUMNS:
        raise DataError(f"{source} has more columns than the limit of {COLUMNS:,}")
