"""Known noise, planted in an Avazu-shaped log."""

import random
from pathlib import Path

from tests.simulators.simulation import Simulation

CLICK, ADDRESS = 1, 12  # columns


class Planted:
    """A log's rows as lines of bytes, and which of them have been tampered with."""

    def __init__(self, text: bytes, seed: int) -> None:
        self.header, *self.lines = text.splitlines(keepends=True)
        self.random = random.Random(seed)
        self.rows: set[int] = set()

    def change(self, row: int, clicked: bool, address: bytes | None = None) -> None:
        cells = self.lines[row].split(b",")
        cells[CLICK], cells[ADDRESS] = b"%d" % clicked, address or cells[ADDRESS]
        self.lines[row] = b",".join(cells)
        self.rows.add(row)

    def bots(self, span: range, rate: float, share: float = 0.05, number: int = 10) -> None:
        """Hand a share of the rows to a few addresses that click at `rate`."""
        addresses = [b"b07%05x" % self.random.getrandbits(20) for _ in range(number)]
        for row in self.random.sample(span, round(share * len(span))):
            self.change(row, self.random.random() < rate, self.random.choice(addresses))

    def feed(self, span: range, ratio: float) -> None:
        """Lose clicks, or for a ratio over 1 add some, so that there are `ratio` times as many."""
        clicked = [self.lines[row].split(b",", CLICK + 1)[CLICK] == b"1" for row in span]
        extra = max(ratio - 1, 0) * sum(clicked) / (len(span) - sum(clicked))
        for row, was in zip(span, clicked, strict=True):
            self.change(row, self.random.random() < (ratio if was else extra))

    def write(self, path: Path, span: range | None = None, genuine: bool = False) -> Path:
        rows = (row for row in span or range(len(self.lines)) if not (genuine and row in self.rows))
        path.write_bytes(self.header + b"".join(self.lines[row] for row in rows))
        return path


def simulated(rows: int, rate: float, seed: int) -> bytes:
    return b"".join(map(bytes, Simulation(rows, rate=rate, seed=seed).text()))
