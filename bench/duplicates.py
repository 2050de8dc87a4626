"""What the check for duplicate rows costs on a clean log, and on one with a tenth of its rows resent.

python -m bench.duplicates [ROWS]
"""

import itertools
import statistics
import sys
import tempfile
from pathlib import Path

from bench import harness

REPEATS = 5
BLOCK = 100_000  # rows, whose last tenth is sent again


def write_resent(clean: Path, resent: Path) -> None:
    with clean.open("rb") as lines, resent.open("wb") as out:
        out.write(next(lines))
        while block := list(itertools.islice(lines, BLOCK)):
            out.writelines(block + block[-BLOCK // 10 :])


def main(rows: int = 40_000_000) -> None:
    clean = harness.log(rows)
    with tempfile.TemporaryDirectory(dir=harness.DATA) as folder:
        write_resent(clean, resent := Path(folder, "resent.csv"))
        saved = "--model", Path(folder, "model"), "--overwrite"
        cases = {
            "clean, --keep-duplicates": [clean, "--keep-duplicates"],
            "clean": [clean],
            "clean and saved, --keep-duplicates": [clean, *saved, "--keep-duplicates"],
            "clean and saved": [clean, *saved],
            "a tenth resent": [resent],
        }
        commands = [harness.onlinectr("fit", *words, "--learner", "ftrl", "--json") for words in cases.values()]
        rounds = [list(map(harness.run, commands)) for _ in range(1 + REPEATS)][1:]  # in turns, after a warm-up
    lines = []
    for name, runs in zip(cases, zip(*rounds, strict=True), strict=True):
        seconds, summary = statistics.median(run.seconds for run in runs), runs[0].json()
        skipped, loss = summary["rows"]["skipped"], summary["progressive"]["logloss"]
        lines.append([name, f"{seconds:.2f}", f"{runs[0].mib:.0f}", f"{skipped:,}", f"{loss:.9f}"])
    harness.table(["log", "seconds", "MiB", "skipped", "log loss"], lines)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
