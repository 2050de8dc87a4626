"""The flagged rows as CSV: where each was, why it was flagged, its prediction, then its own cells."""

from collections.abc import Sequence
from math import isnan
from typing import BinaryIO

from onlinectr.batch import Array, Batch
from onlinectr.outputs.tables import write_rows


class NoiseFile:
    """The first rows set the columns. `names` gives them for a file that has its header already."""

    def __init__(self, file: BinaryIO, names: Sequence[str] | None = None) -> None:
        self.file = file
        self.names = names

    def write(self, rows: Batch, reasons: Sequence[str], probabilities: Array) -> None:
        cells = rows.cells
        assert cells, "the reader must keep cells"
        if self.names is None:
            self.names = cells.names
            write_rows(self.file, [("file", "line", "reason", "probability", *cells.titles)])
        if not len(rows):
            return
        text = cells.data.tobytes()
        places = [cells.names.index(name) if name in cells.names else None for name in self.names]
        spans = zip(cells.starts.tolist(), cells.ends.tolist(), strict=True)
        own = ([b"" if at is None else text[starts[at] : ends[at]] for at in places] for starts, ends in spans)
        heads = zip(rows.lines.tolist(), reasons, probabilities.tolist(), own, strict=True)
        write_rows(
            self.file,
            ((rows.source, line, reason, "" if isnan(p) else f"{p:.9f}", *rest) for line, reason, p, rest in heads),
        )
        self.file.flush()
