"""Write the models of a new format, once, from simulated rows: `python -m tests.formats.make`."""

import subprocess
from pathlib import Path

from onlinectr.model.store import FORMAT
from tests.conftest import COMMAND, ROOT

MODELS = {
    "default": "",
    "all": "--learner all,fm",
    "linear": "--learner ftrl,sgd,constant,knn --window 64 --cross C1:C14 --count device_ip --weekday"
    " --numeric C15 --numeric-as scaled --multi C21 --half-life 2d --guard",
}


def onlinectr(*words):
    return subprocess.run([*COMMAND, *map(str, words)], check=True, stdout=subprocess.PIPE).stdout


def run(model):
    """A model's predictions as it is, and after it has learned the rows again."""
    rows, copy = model.with_name("rows.csv"), Path("resumed.model")
    copy.write_bytes(model.read_bytes())
    onlinectr("fit", rows, "--model", copy, "--resume")
    return [onlinectr("predict", "--model", path, rows, "--uncertainty") for path in (model, copy)]


if __name__ == "__main__":
    folder = Path(__file__).with_name(str(FORMAT))
    folder.mkdir()
    lines = (ROOT / "sample_logs/avazu_like.csv").read_text().splitlines(keepends=True)
    (folder / "rows.csv").write_text("".join(lines[::50]))
    for name, options in MODELS.items():
        model = folder / f"{name}.safetensors"
        onlinectr("fit", *[folder / "rows.csv"] * 3, "--bits", 10, "--model", model, *options.split())
        for suffix, text in zip((".frozen", ".resumed"), run(model), strict=True):
            model.with_suffix(suffix).write_bytes(text)
