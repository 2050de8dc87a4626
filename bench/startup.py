"""How long the shortest runs take: --help, a 1,000-row fit, and the same fit with nothing compiled yet."""

import tempfile

from bench.harness import log, measure, onlinectr, run, table

if __name__ == "__main__":
    fit = onlinectr("fit", log(1000))
    with tempfile.TemporaryDirectory() as folder:
        saving = [*fit, "--holdout-last", 100, "--model", f"{folder}/model", "--overwrite"]
        runs = {
            "--help": measure(onlinectr("--help"), 9),
            "a 1,000-row fit": measure(fit, 9),
            "the same with a hold-out and --model": measure(saving, 9),
            "that as the very first run": run(["env", f"NUMBA_CACHE_DIR={folder}", *saving]),
        }
    table(["", "seconds"], ([name, f"{one.seconds:.2f}"] for name, one in runs.items()))
