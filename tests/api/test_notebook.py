import json
from pathlib import Path

import pandas as pd
import pytest

import onlinectr


@pytest.fixture
def log(samples):
    return samples / "requests.csv"


def test_each_call_gives_what_its_command_prints(cli, log):
    model, rows = onlinectr.fit(log, learner="ftrl", baseline="pctr", model="m"), pd.read_csv(log)
    assert model.inspect() == cli("inspect", "--model", "m", "--json").json
    assert model.inspect(rows, top=3) == cli("inspect", "--model", "m", log, "--top", 3, "--json").json
    explained = cli("inspect", "--model", "m", log, "--explain", 4, "--json").json["explanation"]
    assert model.explain(log, 4) == explained
    for found in (model.explain(rows, 3), model.explain(rows.iloc[2]), model.explain(rows.to_dict("records")[2])):
        assert found["parts"] == explained["parts"]
    model.export("m.json")
    assert Path("m.json").read_text() == cli("export", "--model", "m").out
    assert model.export() == json.loads(Path("m.json").read_text())


def test_tune_gives_options_for_fit(cli, log):
    found = onlinectr.tune(pd.read_csv(log), learner="ftrl", crosses=0, baseline="pctr", serve_as={"position": 1})
    options = "--learner ftrl --crosses 0 --baseline pctr --serve-as position=1 --json"
    assert found["trials"] == cli("tune", log, *options.split()).json["trials"]
    fitted = onlinectr.fit(log, **found["config"])
    assert fitted.progressive["logloss"] == pytest.approx(found["best"]["progressive"])


def test_a_model_shows_itself_and_names_stay_text(log):
    assert repr(onlinectr.ClickModel()) == "<ClickModel: no row learned>"
    rows = pd.read_csv(log).rename(columns={"device": "<b>$x$"})
    model = onlinectr.fit(rows, learner="ftrl", baseline="pctr", holdout_day=7, backtest=True)
    assert repr(model).startswith("<ClickModel: ftrl; 6,000 rows learned; progressive NE 0.")
    assert f"hold-out NE {model.summary['holdout']['ne']:.4f}" in repr(model)
    page = model._repr_html_()
    assert all(text in page for text in ("Against pctr", "2024-03-06", "&lt;b&gt;"))
    assert "<b>" not in page
    model.learn(rows[:10])
    assert ("6,010 rows" in repr(model), "Hold-out" in model._repr_html_()) == (True, False)
