"""Write a format's stopped services, once, from simulated rows: `python -m tests.formats.make_live FORMAT ONLINECTR`.

ONLINECTR is the released command that is to write them: that of commit 9781ce4 for format 1, and of d4657df for 2.

Each service has a folder, in which are:

    options      what is given to `onlinectr fit --follow`, beside those of `FOLLOW`
    stopped/     the logs, the model and the outputs, as the release left them
    added/       text that is then appended to the logs
    expected/    the release's predictions before and after it went on, and its summary and outputs at the end
"""

import json
import random
import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

from tests.formats.make import release

MODEL = "live.safetensors"
FOLLOW = f"fit --follow live.log --model {MODEL} --idle-exit 0 --json"
SMALL = "--learner ftrl --bits 8"
HEADER, START = "id,click,time,site,price\n", 1_700_000_000


def append(folder):
    """Add each of the folder's files to the one of that name here."""
    for path in folder.iterdir():
        with open(path.name, "ab") as log:
            log.write(path.read_bytes())


def follow(onlinectr, service):
    """Learn all that the logs hold, and give the summary."""
    return json.loads(onlinectr(*FOLLOW.split(), *(service / "options").read_text().split()).splitlines()[-1])


def predict(onlinectr, service):
    return onlinectr("predict", "--model", MODEL, service.with_name("requests.csv"), "--uncertainty")


def impressions(count):
    """A row a second, as id, click, time, site and price."""
    chance = random.Random(0)
    for number in range(count):
        site, price = chance.randrange(8), chance.randrange(1, 40) / 4
        yield number, int(chance.random() < 0.08 + 0.04 * site), START + number, f"s{site}", price


def text(rows):
    return "".join(",".join(map(str, row)) + "\n" for row in rows)


ROWS = list(impressions(1800))


def in_mid_log():
    """One rotation, bad rows before and after the stop, and half a row at it."""
    later = text(ROWS[1200:1400]) + "bad,too\n" + text(ROWS[1400:1600])
    stopped = {
        "live.log.1": HEADER + text(ROWS[:700]),
        "live.log": HEADER + text(ROWS[700:900]) + "bad\n" + text(ROWS[900:1200]) + later[:9],
    }
    outputs = "--predictions predictions.csv --noise-out noise.csv --noise-threshold 0.15 --rejects rejects.csv"
    return f"--recent-rows 600 {outputs}", stopped, {"live.log": later[9:]}


def paused():
    """The click feed is dead from row 1,100 on."""
    dead = [(number, 0, *rest) for number, _, *rest in ROWS]
    return "", {"live.log": HEADER + text(ROWS[:1100] + dead[1100:1500])}, {"live.log": text(dead[1500:1600])}


def waiting():
    """The last rows have no click, so the guard has them waiting, with their text. Then the clicks return."""
    quiet = [(number, 0, *rest) for number, _, *rest in ROWS[1100:1150]]
    stopped = {"live.log": HEADER + text(ROWS[:1100] + quiet)}
    return "--predictions predictions.csv", stopped, {"live.log": text(ROWS[1150:1600])}


def leaking():
    """A column is filled for just the clicks. It takes the rows from both sides of the stop to prove that."""
    rows = [(*row, "yes" * row[1]) for row in ROWS]
    header = HEADER.replace("\n", ",landed\n")
    return "", {"live.log": header + text(rows[:1100])}, {"live.log": text(rows[1100:1600])}


def joined(outputs=""):
    """Five minutes of impressions wait, some with their click and some still without."""
    chance, stop = random.Random(1), START + 1200
    shown = [(number, *rest) for number, _, *rest in ROWS[:1600]]
    clicks = [(moment + chance.randrange(280), number) for number, click, moment, *_ in ROWS[:1600] if click]
    unclicked = next(number for number, click, *_ in ROWS if not click)
    clicks += [clicks[0], (START + 500, unclicked), (START + 600, 99_999)]  # doubled, late and orphan
    early, late = (
        text((number, moment) for moment, number in sorted(clicks) if (moment < stop) == before)
        for before in (True, False)
    )
    stopped = {"live.log": "id,time,site,price\n" + text(shown[:1200]), "clicks.log": "id,time\n" + early + "7,\n"}
    added = {"live.log": text(shown[1200:]), "clicks.log": late}
    return f"--clicks clicks.log --join-on id --wait 5m {outputs}", stopped, added


SERVICES = {
    "in_mid_log": in_mid_log(),
    "paused": paused(),
    "waiting": waiting(),
    "leaking": leaking(),
    "joined": joined(),
    "joined_with_text": joined("--predictions predictions.csv --noise-out noise.csv --noise-threshold 0.15"),
    "plain_fit": ("", {"live.log": HEADER + text(ROWS[:1200])}, {"live.log": text(ROWS[1200:1600])}),
}


def write(folder, files):
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        (folder / name).write_text(content)


def make(onlinectr, service, options, stopped, added):
    """Runs in an empty folder, so that no file holds a path of this machine."""
    write(service, {"options": f"{SMALL} {options}".strip() + "\n"})
    write(service / "added", added)
    if service.name == "leaking":  # it begins on too few rows to see the leak at once
        write(Path(), {"live.log": stopped["live.log"][:1000]})
        follow(onlinectr, service)
    write(Path(), stopped)
    if service.name == "plain_fit":
        onlinectr("fit", "live.log", "--model", MODEL, "--holdout-last", 100, *SMALL.split())
    else:
        follow(onlinectr, service)
    shutil.copytree(Path(), service / "stopped", ignore=shutil.ignore_patterns("*.lock"))
    expected = {"before.csv": predict(onlinectr, service)}
    append(service / "added")
    summary = follow(onlinectr, service)
    del summary["timing"]
    expected |= {"after.csv": predict(onlinectr, service), "summary.json": json.dumps(summary, indent=1) + "\n"}
    write(service / "expected", expected | {path.name: path.read_text() for path in Path().glob("*.csv")})


if __name__ == "__main__":
    folder = Path(__file__).resolve().with_name(sys.argv[1]) / "live"
    folder.mkdir()
    write(folder, {"requests.csv": HEADER.replace("\n", ",landed\n") + text((*row, "") for row in ROWS[-60:])})
    for name, files in SERVICES.items():
        with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
            make(release, folder / name, *files)
