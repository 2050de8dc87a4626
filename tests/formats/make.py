"""Write a released format's models, once, from simulated rows: `python -m tests.formats.make FORMAT ONLINECTR`.

ONLINECTR is the released command that is to write them. Each model learns a log that isn't kept. NAME.frozen has its
predictions for the later rows of rows.csv, and NAME.resumed has them after it has learned those rows too.
"""

import shutil
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np

MODELS = {
    "default": "",
    "all": "--learner all,fm",
    "linear": "--learner ftrl,sgd,constant,knn --window 64 --cross site:ad --count user --weekday"
    " --numeric price --numeric-as scaled --multi tags --half-life 2d --guard",
}
HEADER = "id,click,time,site,ad,device,user,price,tags\n"
LEARNED, LATER = 4000, 300


def simulated_lines(count):
    """A row a minute. The click rate depends on the site and the ad together, so that the default finds a cross."""
    random = np.random.default_rng(0)
    affinity = random.normal(0, 1.5, (5, 5))
    for number in range(count):
        site, ad, device, tag = random.integers(0, 5, 4)
        user, price = random.integers(0, 200), random.integers(1, 40) / 4
        logit = -1.5 + affinity[site, ad] + 0.2 * device - 0.05 * price
        click = int(random.random() < 1 / (1 + np.exp(-logit)))
        yield f"{number},{click},{1_700_000_000 + 60 * number},s{site},a{ad},d{device},u{user},{price},t{tag}\n"


def run(onlinectr, model):
    """A model's predictions as it is, and after it has learned the rows."""
    rows, copy = model.with_name("rows.csv"), Path("resumed.model")
    shutil.copyfile(model, copy)
    onlinectr("fit", rows, "--model", copy, "--resume")
    return [onlinectr("predict", "--model", path, rows, "--uncertainty") for path in (model, copy)]


def release(*words):
    return subprocess.run([sys.argv[2], *map(str, words)], check=True, stdout=subprocess.PIPE, text=True).stdout


if __name__ == "__main__":
    folder = Path(__file__).resolve().with_name(sys.argv[1])
    folder.mkdir()
    lines = list(simulated_lines(LEARNED + LATER))
    (folder / "rows.csv").write_text(HEADER + "".join(lines[LEARNED:]))
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        Path("log.csv").write_text(HEADER + "".join(lines[:LEARNED]))
        for name, options in MODELS.items():
            release("fit", "log.csv", "--bits", 10, "--model", name, *options.split())
            model = Path(shutil.copyfile(name, folder / f"{name}.safetensors"))
            for suffix, text in zip((".frozen", ".resumed"), run(release, model), strict=True):
                model.with_suffix(suffix).write_text(text)
