"""Whether `--learner ftrl` is Vowpal Wabbit's `--ftrl` on its own text format: `python -m bench.wabbit [ROWS]`.

Both read the same simulated files, each of which uses one part of the format, and give their progressive log loss.
"""

import math
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from bench.harness import onlinectr, run, table, wabbit
from bench.peers import AGREEMENT, ALPHA, BETA, L1, L2, our_loss, wabbit_loss

PARTS = "real values", "scaled words, with repeats", "absent namespaces", "a late namespace", "weights", "sampling"


def lines(rows: int, parts: tuple[str, ...]) -> Iterator[str]:
    random = np.random.default_rng(0)
    effects = random.normal(0, 0.5, (40, 5000))
    for row in range(rows):
        site, user = random.integers(50), min(random.zipf(1.3), 4999)
        logit, text, weight = effects[0, site] + effects[1, user] - 2, f"|site s{site} |user u{user}", 1.0
        if "real values" in parts:
            a, b = random.normal(), 3 * random.random()
            logit, text = logit + 0.7 * a - 0.3 * b, f"{text} |n a:{a:.3f} b:{b:.3f}"
        if "scaled words, with repeats" in parts:
            words = np.minimum(random.zipf(1.5, random.integers(1, 9)), 299)
            logit, text = logit + effects[2, words].sum() / 2, f"{text} |w:0.8 " + " ".join(f"w{n}" for n in words)
        spaces = [n for n in range(4, 34) if "absent namespaces" in parts and random.random() < 0.15]
        for space in spaces + [3] * ("a late namespace" in parts and row > 2000):
            value = random.integers(200)
            logit, text = logit + effects[space, value] + 0.1, f"{text} |o{space} v{value}"
        clicked = random.random() < 1 / (1 + math.exp(-logit))
        weight *= random.choice([0.5, 1, 2, 3]) if "weights" in parts else 1
        weight *= 10 * (random.random() < 0.1) if "sampling" in parts and not clicked else 1
        if weight:
            yield f"{1 if clicked else -1} {weight} 'r{row}{text}\n"


def main(rows: int = 100_000) -> None:
    results = []
    with tempfile.TemporaryDirectory() as folder:
        for parts in (), *((part,) for part in PARTS), PARTS:
            (path := Path(folder, "log.vw")).write_text("".join(lines(rows, parts)))
            penalties = "--l1", L1, "--l2", L2
            theirs = wabbit_loss(
                run(wabbit("-d", path, "--ftrl", "--ftrl_alpha", ALPHA, "--ftrl_beta", BETA, *penalties))
            )
            ftrl = "--learner", "ftrl", "--alpha", ALPHA, "--beta", BETA, *penalties
            ours, default = (our_loss(run(onlinectr("fit", path, "--json", *more))) for more in (ftrl, ()))
            results.append(("all of these" if parts[1:] else "".join(parts) or "plain features", theirs, ours, default))
    table(
        ["the file has", "Vowpal Wabbit", "ftrl, difference", "default, difference"],
        ([name, f"{vw:.5f}", f"{ours - vw:+.5f}", f"{default - vw:+.5f}"] for name, vw, ours, default in results),
    )
    sys.exit(any(abs(ours - theirs) > AGREEMENT for _, theirs, ours, _ in results))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
