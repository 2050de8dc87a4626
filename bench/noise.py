"""What the noise flags catch, and what the second pass wins back, with and without planted noise.

The last fifth of each log is held out. "Achieved" is the second model's gain over the first on the genuine held-out
rows, as a share of the gain from removing exactly the planted rows. Real logs come from $ONLINECTR_TEST_DATA.
"""

import csv
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import fmean
from unittest.mock import patch

import click

from bench import harness
from onlinectr.checks.noise.findings import Findings
from onlinectr.checks.noise.flags import NoiseDetector
from onlinectr.logs.sources.logs import logs_at
from onlinectr.model.model import Model
from onlinectr.model.steps import Summary
from onlinectr.options.config import Config
from onlinectr.training.runs import fit as fitting
from onlinectr.training.runs import score as scoring
from onlinectr.training.runs.denoise import choose
from tests.simulators.planting import Planted, simulated


def late_tenth(rows: int) -> range:
    return range(rows * 68 // 100, rows * 78 // 100)


PLANTS: dict[str, Callable[[Planted, int, float], None]] = {
    "bots that stop": lambda log, rows, rate: log.bots(range(rows * 4 // 5), rate),
    "bots that go on": lambda log, rows, rate: log.bots(range(rows), rate),
    "bots in a burst": lambda log, rows, rate: log.bots(range(rows // 2, rows * 3 // 4), rate, share=0.2),
    "outage": lambda log, rows, _: log.feed(late_tenth(rows), 0),
    "half outage": lambda log, rows, _: log.feed(late_tenth(rows), 0.5),
    "doubled feed": lambda log, rows, _: log.feed(late_tenth(rows), 2),
}


def logs(seeds: int) -> Iterator[tuple[str, list[bytes], float]]:
    """Each log's name, its text for each seed, and the rate at which bots click in it."""
    if folder := os.environ.get("ONLINECTR_TEST_DATA"):
        for name in ("avazu_10_days", "avazu_first_hour"):
            yield name, [Path(folder, "real", f"{name}.csv").read_bytes()] * seeds, 0.95
    yield "simulated, 17%", [simulated(200_000, 0.17, seed) for seed in range(seeds)], 0.95
    yield "simulated, 0.5%", [simulated(600_000, 0.005, seed) for seed in range(seeds)], 0.2


def fit(path: Path, **given: object) -> tuple[Model, Summary]:
    fitted = fitting.fit(logs_at([str(path)]), Config.parse(given), lambda _: None)
    return fitted.model, fitted.summary


def loss(model: Model, path: Path) -> float:
    summary = scoring.evaluate(model, {}, logs_at([str(path)]), Config.parse({}), lambda _: None)
    return summary["holdout"]["logloss"]


def denoise(log: Planted, folder: Path, **given: object) -> tuple[Model, Summary, list[dict[str, str]]]:
    held, out = len(log.lines) - len(log.lines) * 4 // 5, folder / "noise.csv"
    model, summary = fit(log.write(folder / "log.csv"), holdout_last=held, denoise=True, noise_out=out, **given)
    with out.open() as file:
        return model, summary, list(csv.DictReader(file))


def unplanted(text: bytes, folder: Path) -> tuple[float, ...]:
    _, summary, flagged = denoise(Planted(text, 0), folder)
    trained, noise = summary["progressive"], summary["noise"]
    lost = sum(row["click"] == "1" for row in flagged) / trained["clicks"]
    return len(flagged) / trained["rows"], lost, noise["second"]["logloss"] / noise["first"]["logloss"] - 1


def planted(log: Planted, folder: Path) -> tuple[float, ...]:
    """Precision, recall, the second model's gain, that of exact removal, and whether the second would be kept."""
    cut = len(log.lines) * 4 // 5
    second, summary, rows = denoise(log, folder, keep="second")
    flagged, truth = {int(row["line"]) - 2 for row in rows}, {row for row in log.rows if row < cut}
    test = log.write(folder / "test.csv", range(cut, len(log.lines)), genuine=True)
    first, exact = (loss(fit(log.write(folder / "train.csv", range(cut), clean))[0], test) for clean in (False, True))
    kept = choose(summary["noise"]["first"], summary["noise"]["second"], len(rows), None)["kept"] == "second"
    hits = len(flagged & truth)
    return hits / max(len(flagged), 1), hits / len(truth), 1 - loss(second, test) / first, 1 - exact / first, kept


def published(text: bytes, folder: Path) -> list[str]:
    _, summary, _ = denoise(Planted(text, 0), folder, noise_threshold=0.5)
    first, second = summary["noise"]["first"], summary["noise"]["second"]
    figures = first["auc"], second["auc"], first["auc_unflagged"], second["auc_unflagged"], first["ne"], second["ne"]
    return [*("-" if figure is None else f"{figure:.3f}" for figure in figures), summary["noise"]["kept"]]


def quality(seeds: int, only: str, folder: Path) -> None:
    clean, caught, dropped = [], [], []
    for name, texts, bot_rate in logs(seeds):
        if only not in name:
            continue
        runs = [unplanted(text, folder) for text in set(texts)]
        clean.append([name, *(f"{max(figures, key=abs):.3%}" for figures in zip(*runs, strict=True))])
        dropped.append([name, *published(texts[0], folder)])
        for kind, plant in PLANTS.items():
            runs = []
            for seed, text in enumerate(texts):
                log = Planted(text, seed)
                plant(log, len(log.lines), bot_rate)
                runs.append(planted(log, folder))
            precision, recall, gain, most, kept = zip(*runs, strict=True)
            found = [f"{fmean(figures):.2f} ({min(figures):.2f})" for figures in (precision, recall)]
            caught.append(
                [name, kind, *found, f"{fmean(most):.2%}", f"{sum(gain) / sum(most):.0%}", f"{sum(kept)}/{seeds}"]
            )
    harness.table(["nothing planted (worst seed)", "rows dropped", "clicks dropped", "second model's loss"], clean)
    harness.table(
        ["log", "planted", "precision (worst)", "recall (worst)", "possible", "achieved", "second kept"], caught
    )
    titles = ["AUC: first", "second", "AUC, unflagged rows: first", "second", "NE: first", "second", "kept"]
    harness.table(["--noise-threshold 0.5", *titles], dropped)


def cost(rows: int, folder: Path) -> None:
    lines = []
    for size in (rows // 2, rows):
        log = Planted(harness.log(size).read_bytes(), 0)
        log.bots(range(size), 0.95)
        path = log.write(folder / "log.csv")
        del log
        for held in (["--holdout-day", 10], []):
            plain, both = (
                harness.measure(harness.onlinectr("fit", path, *held, *more), 3) for more in ([], ["--denoise"])
            )
            times = f"{plain.seconds:.2f} s", f"{both.seconds:.2f} s", f"{both.seconds / plain.seconds:.2f}"
            lines.append([f"{size:,}", "day 10" if held else "none", *times, f"{both.mib:.0f} MiB"])
    harness.table(["rows", "hold-out", "fit", "--denoise", "ratio", "peak memory"], lines)
    print("Default flagging takes {:.1%} of a fit's CPU time, or {:.1%} of its duration.".format(*flagging_share(path)))


def flagging_share(path: Path) -> tuple[float, float]:
    """The CPU time spent on flags, over the whole fit's CPU time and over its time on the clock."""
    spent = []

    def timed(method: Callable[..., None]) -> Callable[..., None]:
        def call(*arguments: object) -> None:
            began = time.thread_time()
            method(*arguments)
            spent.append(time.thread_time() - began)

        return call

    fit(path)
    with (
        patch.object(NoiseDetector, "add", timed(NoiseDetector.add)),
        patch.object(Findings, "__init__", timed(Findings.__init__)),
    ):
        began = time.process_time()
        _, summary = fit(path)
        cpu = time.process_time() - began
    return sum(spent) / cpu, sum(spent) / summary["timing"]["seconds"]


@click.command(help=__doc__)
@click.option("--seeds", default=3, show_default=True, help="0 leaves out the tables of what is caught.")
@click.option("--only", default="", help="Just the logs with this in their name.")
@click.option("--rows", default=10_000_000, show_default=True, help="For the table of costs; 0 leaves it out.")
def main(seeds: int, only: str, rows: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        if seeds:
            quality(seeds, only, Path(folder))
        if rows:
            cost(rows, Path(folder))


if __name__ == "__main__":
    main()
