"""Feed the parsers damaged logs, with bounds checks on: `python -m bench.fuzz [SECONDS [FIRST_SEED [CASES]]]`.

A case fails if it raises anything but the package's own errors, reads out of range, hangs, yields a value that
`Batch` rules out, or gives another result when its bytes come in other pieces.
"""

import os

os.environ["NUMBA_BOUNDSCHECK"] = "1"

import faulthandler
import gzip
import io
import json
import logging
import random
import sys
import time
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from onlinectr.errors import OnlinectrError
from onlinectr.logs.reading.reader import Reader
from onlinectr.logs.sources.logs import Log
from onlinectr.options.reading import Layout, Roles
from onlinectr.schema import Schema

PATIENCE = 120  # seconds for one case, compiling included
COLUMNS = {
    "id": ["1", "10000174058809263569", "a b"],
    "click": ["0", "1", "0", "1", "true", "-1", "1.0", "2"],
    "w": ["1", "3", "0.5", "0", "1e9"],
    "time": [
        *("14102100", "20141021", "2014-10-21T13:05:09.25+05:30", "21/10/2014 1:05 PM", "1413896709000", "41933.5"),
        *("[21/Oct/2014:06:05:09 -0700]", "20141021130509250", "20141021T1305", ""),
    ],
    "n": ["5", "-1.5e-7", "12345678", "260.0", "1e+05", "inf", "NA", "", "1e999", "0." + "0" * 40 + "1"],
    "geo.site": ["1fbe01fe", "TRUE", " x ", '5" é', "a,b;c", "one\r\ntwo", "😀\\", "x" * 70, "-0.0", "1,5", ""],
    "tags": ["a,b", "['a', 'b c']", '{"x",7.0}', "a b", ""],
}
SCHEMA = Schema("click", "time", id="id", weight="w", categorical=("geo.site", "n"), numeric=("n",), multi=("tags",))
NESTED = Schema("click", categorical=("geo.site", "imp.w"), multi=("imp.ids", "tags"))
SPARSE = Schema("click", categorical=("0", "n"), multi=("1", "features", "tags"), sparse=("1", "features", "tags"))
VALUES = "1", "1", "1.0", "0", "-2.5e-3", "1e12", "nan"
TOKENS = [
    *(bytes([byte]) for byte in b"\",;\t|\r\n\0\xff\\{}[]:.-+eE 09'"),
    *(b'""', b"\r\n", b'","', b"\\u", b"\\ud83d", b"\xef\xbb\xbf", b"null", b"9" * 30, b" " * 64, b'{"a":', b"[" * 31),
    *(b" |", b"#", b'}{"'),
]


class Pieces(io.BytesIO):
    def __init__(self, content: bytes, step: int) -> None:
        super().__init__(content)
        self.step = step

    def readinto(self, buffer: Any) -> int:
        return super().readinto(memoryview(buffer)[: self.step])


def sparse_lines(draw: random.Random, count: int) -> Iterator[str]:
    """Lines of Vowpal Wabbit's format, of libsvm or of libffm."""
    syntax = draw.choice(("wabbit", "wabbit", "libsvm", "libffm"))
    for _ in range(count):
        numbered = [f"{draw.randrange(9)}:{draw.choice(VALUES)}" for _ in range(draw.choice((0, 1, 3, 40)))]
        if syntax == "libsvm":
            yield " ".join([draw.choice(("0", "1", "1 qid:3")), *numbered, *draw.choice(([], ["# note"]))])
        elif syntax == "libffm":
            yield " ".join([draw.choice("01"), *(f"{draw.randrange(4)}:{feature}" for feature in numbered)])
        else:
            spaces = draw.choices(("n", "N", "tags", "", "geo.site", "n:0.5", "label"), k=draw.randrange(1, 5))
            words = [*numbered, "a", "é" * 40, "c:d", ":2"]
            parts = (" ".join([space, *draw.choices(words, k=draw.choice((0, 1, 1, 1, 30)))]) for space in spaces)
            yield draw.choice(("1 ", "-1 ", "1 2 ", "-1 0.5 0 't", "1 tag")) + "|" + " |".join(parts)


def valid_log(draw: random.Random) -> bytes:
    names = draw.sample(list(COLUMNS), len(COLUMNS))
    rows = [[draw.choice(COLUMNS[name]) for name in names] for _ in range(draw.choice((1, 3, 10, 70, 300)))]
    end = draw.choice(("\n", "\r\n", "\r"))
    if draw.random() < 0.25:
        return "".join(line + end for line in sparse_lines(draw, len(rows))).encode()
    if draw.random() < 0.4:
        end = draw.choice((end, end, "", " "))
        records = [dict(zip(names, row, strict=True)) for row in rows]
        for record in records:
            record["geo"] = {"site": record.pop("geo.site")}
            record["tags"] = draw.choice([record["tags"], ["a\n", 7, None, {"b": [1.5e300]}], []])
            record["n"] = draw.choice([record["n"], -2.5e-9, 7, None, float("nan")])
            objects = [{"w": 300, "ids": [1, "é"]}, {"w": None}, {"W": "a/b", "w": 1, "ids": []}, {}]
            record["imp"] = draw.choices(objects, k=draw.choice((0, 1, 1, 3)))
        return "".join(json.dumps(record, ensure_ascii=draw.random() < 0.5) + end for record in records).encode()
    mark, always = draw.choice(",\t;|"), draw.random() < 0.3

    def quoted(cell: str) -> str:
        return '"' + cell.replace('"', '""') + '"' if always or set(cell) & {mark, "\n"} else cell

    return "".join(mark.join(map(quoted, row)) + end for row in (names, *rows)).encode()


def damaged(content: bytes, draw: random.Random) -> bytes:
    for _ in range(draw.choice((0, 1, 2, 5, 30, 200))):
        at, other = draw.randrange(len(content) + 1), draw.randrange(len(content) + 1)
        added = draw.choice([draw.choice(TOKENS), draw.choice(TOKENS), draw.randbytes(2), content[other:][:80], b""])
        content = content[:at] + added + content[at + draw.choice((0, 0, 1, 1, 9)) :]
    return content[: draw.randrange(len(content) + 1)] if draw.random() < 0.3 else content


def outcome(content: bytes, step: int, roles: Roles | Schema) -> tuple[str, object]:
    """Every row with all that was read of it, or the refusal."""
    rows: list[object] = []
    try:
        log = Log("log", lambda: Pieces(content, step))
        for batch in Reader([log], Layout(), roles, keep_cells=True, threads=1):
            good = batch[batch.valid()]
            assert good.cells and not np.isinf(good.numbers).any() and not np.isinf(good.times).any()
            assert ((good.labels >= 0) & (good.labels <= 1) & (good.weights >= 0) & np.isfinite(good.weights)).all()
            arrays = good.lines, good.hashes, good.numbers, good.labels, good.weights, good.times
            rows += [(line, repr(row)) for line, *row in zip(*(array.tolist() for array in arrays), strict=True)]
            rows += [(fault.line, repr(fault)) for fault in batch.faults.values()]
            rows += zip(good.lines.tolist(), map(repr, good.cells.column(good.cells.names[-1])), strict=True)
            if lists := good.lists:
                assert np.isfinite(lists.values).all()
                items = list(zip(lists.columns.tolist(), lists.hashes.tolist(), lists.values.tolist(), strict=True))
                rows += zip(good.lines.tolist(), (items[a:b] for a, b in pairwise(lists.starts)), strict=True)
    except OnlinectrError as error:
        return "refused", str(error)
    return "read", sorted(rows, key=repr)


def fuzz(seed: int) -> str:
    draw = random.Random(seed)
    content = damaged(valid_log(draw), draw)
    roles = draw.choice(
        [SCHEMA, SCHEMA, NESTED, SPARSE, Roles(), Roles(), Roles(impressions="w", multi=("tags",), ignore=("time",))]
    )
    whole = outcome(content, 1 << 30, roles)
    step = draw.choice((1, 7, 64, 300)) + len(content) // 50
    again = outcome(gzip.compress(content), step, roles) if draw.random() < 0.1 else outcome(content, step, roles)
    assert again == whole, "the result depends on how the bytes came"
    return whole[0]


def main(seconds: float = 600, first_seed: int = 0, cases: int | None = None) -> Counter[str]:
    logging.disable()
    counts: Counter[str] = Counter()
    end = time.monotonic() + seconds
    while time.monotonic() < end and counts.total() != cases:
        faulthandler.dump_traceback_later(PATIENCE, exit=True)
        try:
            counts[fuzz(first_seed + counts.total())] += 1
        except Exception as error:
            error.add_note(f"The case has the seed {first_seed + counts.total()}.")
            raise
    faulthandler.cancel_dump_traceback_later()
    return counts


if __name__ == "__main__":
    print(dict(main(*map(int, sys.argv[1:]))))
