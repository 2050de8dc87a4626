"""Small runs on a simulated log, which between them call every kernel with every type of argument that it takes.

numba learns a kernel's types from its calls, so running is the one way to compile it that can't fall out of date.
"""

import csv
import importlib.util
import random
from collections.abc import Callable
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import orjson

from onlinectr.api.click_model import fit
from onlinectr.model import store
from onlinectr.model.features.pipeline import Origin
from onlinectr.model.learners.head.spare_learner import STRIDE
from onlinectr.model.learners.members import LEARNERS
from onlinectr.model.model import Model
from onlinectr.model.source_rates import SourceRates
from onlinectr.native.replay import call
from onlinectr.options.config import Config
from onlinectr.serving.scoring.prepared import PreparedModel
from onlinectr.serving.server.scorers import load_scorer
from onlinectr.support.saved import SavedComponents
from onlinectr.training.loop import LearningLoop
from onlinectr.training.row_learner import RowLearner

Row = dict[str, Any]
ROWS = 3000
LISTS = "--multi tags --text agent --numeric price"
EVERY_LEARNER = ",".join(["all", *LEARNERS])
MODELS = {
    "default.model": f"log.csv {LISTS} --holdout-last 300 --denoise --by site,price#bin --noise-out noise.csv",
    "learners.model": f"log.csv {LISTS} --learner {EVERY_LEARNER} --cross site:ad,tags:ad --count ad --half-life 1d",
    "ftrl.model": "log.csv --learner ftrl --weekday --numeric-as scaled --time-format %Y-%m-%dT%H:%M:%S --positive 1",
    "adpredictor.model": "log.csv --learner adpredictor --guard --ignore agent,time --by agent,time#day",
    "json.model": "log.json --serve-as position=1 --group request --baseline pctr --backtest --predictions out.csv",
    "sparse.model": "log.vw --holdout-last 300 --passes 2 --baseline pctr",
}
COMMANDS = (
    "predict --model default.model log.csv --uncertainty --explore",
    "eval --model default.model log.csv --against ftrl.model --by time#hour",
    "inspect --model default.model log.csv",
    "fit log.csv --bits 12 --learner ftrl --weight price",
    "fit split.csv --bits 12 --learner ftrl",
    "inspect --model ftrl.model log.csv --explain 2",
    "export --model default.model",
    "tune log.csv --bits 12 --crosses 1 --holdout-last 300",
    "fit joined.json --bits 12 --shuffle --learner ftrl",
    "fit --follow log.json --bits 12 --model live.model --idle-exit 0 --metrics-file live.prom --learner ftrl",
    "fit log.csv --bits 12 --ignore click --clicks clicks.csv --join-on id --learner ftrl",
    "fit log.csv --bits 12 --conversions converted.csv --join-on id --wait 2d --holdout-last 300 --model late.model",
)


def run_everything(run: Callable[[str], None]) -> None:
    """`run` takes a command line. Files are written to the current folder."""
    rows = simulated()
    write_logs(rows)
    for path, options in MODELS.items():
        run(f"fit {options} --bits 12 --model {path}")
        load_scorer({"name": path}, workers=1)
        record_learning(store.load(path))
    for line in COMMANDS:
        run(line)
    if importlib.util.find_spec("matplotlib") and importlib.util.find_spec("jinja2"):
        run("fit log.csv --bits 12 --report report.html")
    if importlib.util.find_spec("pyarrow"):
        fit_arrow(rows)
    as_migrated()
    with_a_source()
    with_a_spare_learner()


def as_migrated() -> None:
    """Only a migrated model has a linear model in each factorised one, and two FTRLs."""
    like = store.load("learners.model")
    model = Model(like.layout, like.schema, like.options, Origin(own_linear=True, ftrl_rates=2))
    PreparedModel(model, "").warm()
    record_learning(model)


def with_a_source() -> None:
    """Only a model that `--denoise` kept, from a log with bots, has rates for them."""
    model = store.load("default.model")
    model.source_rates = SourceRates.of(model.schema, [(0, 0)])
    PreparedModel(model, "").warm()
    record_learning(model)


def with_a_spare_learner() -> None:
    """Only on a long log does a learner run on a sample."""
    model = store.load("default.model")
    examples = model.features.apply(PreparedModel(model, "").context.batch)
    model.ensemble.members.score(examples, call, call, learn=True, stride=STRIDE)


def record_learning(model: Model) -> None:
    RowLearner(LearningLoop(model, SavedComponents(), Config.parse({})), "").record()


def simulated() -> list[Row]:
    draw, rows = random.Random(0), []
    for n in range(ROWS):
        site, ad = draw.randrange(5), draw.randrange(6)
        rows.append(
            {
                "id": n,
                "click": int(draw.random() < 0.1 + 0.6 * ((site + ad) % 3 == 0)),
                "time": (datetime(2024, 3, 1) + timedelta(minutes=2 * n)).isoformat(),
                "request": n // 3,
                "position": 1 + n % 3,
                "site": f"s{site}",
                "ad": ad,
                "price": round(draw.expovariate(0.1), 2),
                "pctr": round(draw.uniform(0.1, 0.5), 4),
                "agent": f'Mozilla/5.0 (Linux) "b{draw.randrange(30)}"',
                "tags": f"t{draw.randrange(9)};t{draw.randrange(9)}",
            }
        )
    return rows


def nested(row: Row) -> Row:
    return row | {"tags": row["tags"].split(";"), "slots": [{"size": row["ad"]}, {"size": 0}], "user": {"age": 30}}


def converted_at(row: Row) -> str:
    """The delay differs by site."""
    return (datetime.fromisoformat(row["time"]) + timedelta(hours=20 * (row["site"] == "s0"))).isoformat()


def write_logs(rows: list[Row]) -> None:
    for path, own in ("log.csv", rows), ("clicks.csv", [row for row in rows if row["click"]]):
        with open(path, "w", newline="") as file:
            csv.writer(file).writerows([rows[0], *map(dict.values, own)])
    Path("split.csv").write_text("date,time,dwell,click\n2024-03-01,09:30,1 days,1\n2024-03-01,09:31,2 days,0\n")
    conversions = [(converted_at(row), row["id"]) for row in rows if row["click"]]
    Path("converted.csv").write_text("time,id\n" + "".join(f"{time},{key}\n" for time, key in sorted(conversions)))
    Path("log.json").write_bytes(b"\n".join(orjson.dumps(nested(row)) for row in rows))
    Path("joined.json").write_bytes(b"".join(map(orjson.dumps, rows)))
    line = "{click} 2 'r{id}|site {site} |tags a |ad a{ad}:0.5 price:{price} |pctr {pctr}\n"
    Path("log.vw").write_text("".join(map(line.format_map, rows)))


def fit_arrow(rows: list[Row]) -> None:
    import pyarrow
    import pyarrow.parquet

    table = pyarrow.Table.from_pylist([nested(row) | {"rare": row["ad"] or None} for row in rows])
    pyarrow.parquet.write_table(table, "log.parquet")
    for kind in pyarrow.large_string(), pyarrow.string_view():
        table = table.append_column(str(kind), table["site"].cast(kind))
    for data in "log.parquet", table:
        fit(data, bits=12, learner="ftrl")
