"""What a server answers with, without the server."""

import json
import multiprocessing
import os
import shutil
import threading

import pytest
from prometheus_client.parser import text_string_to_metric_families

import onlinectr
from onlinectr.cli.serve import paths_by_name
from onlinectr.serving.scoring.reloading import WatchedModel
from onlinectr.serving.server.scorers import load_scorer

ROLES = {"bits": 12, "time": "time", "time_format": "%Y-%m-%d %Hh"}
OPTIONS = {
    "ctr": {"text": "agent", "serve_as": "position=1"},
    "other": {"learner": "ftrl", "ignore": "user.site,tags", "serve_as": "position=2"},
}


@pytest.fixture(scope="module")
def paths(requests, tmp_path_factory):
    folder = tmp_path_factory.mktemp("named")
    for name, options in OPTIONS.items():
        onlinectr.fit(requests[:400], **ROLES, **options).save(folder / name)
    onlinectr.fit([{"click": n % 2, "slots": [f"z{n % 5}"]} for n in range(50)], bits=12).save(folder / "whole")
    return {name: str(folder / name) for name in (*OPTIONS, "whole")}


def ask(scorer, **request):
    return scorer.predict(json.dumps(request).encode())


@pytest.mark.parametrize("names", [("ctr", "other"), ("ctr", "whole")])
def test_named_models_answer_as_each_does_alone(paths, requests, names):
    scorer = load_scorer({name: paths[name] for name in names}, 1)
    context = requests[0] | {"position": None, "tags": [f"t{n}" for n in range(900)]}
    ads = [{"ad": row["ad"], "agent": row["agent"], "slots": row["slots"]} for row in requests[:70]]
    answers = ask(scorer, context=context, candidates=ads, explore=True, seed=1)["models"]
    assert tuple(answers) == names
    for name, answer in answers.items():
        expected = onlinectr.load(paths[name]).explore(context, ads, seed=1)
        assert answer["probabilities"].tolist() == expected.probabilities.tolist()
        assert answer["samples"].tolist() == expected.samples.tolist()
        assert answer["model"] == scorer.health()["models"][name] == scorer.describe()["models"][name]["id"]


def test_named_models_are_chosen_reloaded_and_counted_separately(paths, requests, tmp_path):
    live = shutil.copy(paths["ctr"], tmp_path / "live")
    scorer = load_scorer({"old": paths["ctr"], "new": live}, 1)
    assert list(ask(scorer, context=requests[0], models=["new"])["models"]) == ["new"]
    shutil.copy(paths["other"], live)
    for model in scorer.watched:
        model.newest()
    for name, path in ("old", paths["ctr"]), ("new", live):
        found = ask(scorer, context=requests[0], models=None)["models"][name]["probabilities"]
        assert found.item() == onlinectr.load(path).predict_one(requests[0])
    for request, message in [
        ({"models": ["none"]}, "no model 'none': the models are 'old', 'new'"),
        *(({"models": wrong}, "models must be a list of names") for wrong in ([], "old", [1], [["old"]])),
        ({"candidates": [{"price": "much"}]}, "model old: candidate 1: price"),
    ]:
        with pytest.raises(onlinectr.DataError, match=message):
            ask(scorer, context=requests[0], **request)
    families = list(text_string_to_metric_families(scorer.metrics([]).decode()))
    values = {(one.name, *one.labels.values()): one.value for family in families for one in family.samples}
    assert len({family.name for family in families}) == len(families)
    assert [values["onlinectr_scored_rows_total", name] for name in ("old", "new")] == [2, 3]
    assert [values["onlinectr_model_loads_total", name, "loaded"] for name in ("old", "new")] == [1, 2]


def test_several_models_need_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkdir("day=3")
    assert paths_by_name(["a=x", "b=day=3/m"]) == {"a": "x", "b": "day=3/m"}
    assert paths_by_name(["day=3/m"]) == {"": "day=3/m"}
    for models, message in (["x", "y"], "each needs a name"), (["a=x", "a=y"], "two models have the name a"):
        with pytest.raises(onlinectr.UsageError, match=message):
            paths_by_name(models)


@pytest.mark.parametrize("name", ["", "ctr"])
def test_values_that_would_be_misread_are_refused(paths, name):
    scorer = load_scorer({name: paths["ctr"]}, 1)
    for request, message in [
        ({"context": {"features": {"ad": 1}}}, "none of the keys 'ad', "),
        ({"candidates": [{"click": 1}, {"advert": 1}]}, "none of the keys"),
        ({"context": {"ad": [3]}}, "context: ad takes one value, not a list"),
        ({"candidates": [{}, {"user": {"site": {"string": "s1"}}}]}, "candidate 2: user.site takes a value, not an"),
    ]:
        with pytest.raises(onlinectr.DataError, match=message):
            ask(scorer, **request)
    assert ask(scorer, context={"user": {"site": "s1:1", "new": [1]}, "tags": ["a:1"], "other": {"a": 1}})


def test_a_sparse_model_refuses_features_that_it_would_misread(tmp_path):
    lines = (f"{n % 7 % 2} |ad a{n % 3} |user age:0.{n % 9} t{n % 5} I1:{n % 40}\n" for n in range(200))
    (tmp_path / "a.vw").write_text("".join(lines))
    onlinectr.fit(tmp_path / "a.vw", bits=12).save(tmp_path / "m")
    scorer = load_scorer({"": str(tmp_path / "m")}, 1)
    for wrong in {"ad": "a1:1"}, {"ad": "a1 a2"}, {"user": {"I1": 3, "t1": 1}}, {"user": ["t1", "age:0.9"]}:
        with pytest.raises(onlinectr.DataError, match=f"context: {next(iter(wrong))} takes"):
            ask(scorer, context=wrong)
    for right in {"ad": " city:paris "}, {"user": {"I1": 3}}, {"user": ["t1"]}, {"user": "age:0.9 t1"}:
        assert ask(scorer, context=right)["probabilities"].item() == onlinectr.load(tmp_path / "m").predict_one(right)


def test_a_fork_during_a_reload_gets_the_new_model_and_needs_no_hook_of_its_own(paths, tmp_path, monkeypatch):
    live = shutil.copy(paths["ctr"], tmp_path / "live")
    loading = threading.Event()

    def prepare(checkpoint):
        if checkpoint.model.options.learner == ("ftrl",):
            loading.set()
            threading.Event().wait(0.3)
            return "new"
        return "old"

    WatchedModel(live, prepare).watch()
    monkeypatch.delattr(os, "register_at_fork")
    watched = WatchedModel(live, prepare)
    watched.watch()
    monkeypatch.undo()
    os.replace(shutil.copy(paths["other"], tmp_path / "next"), live)
    assert loading.wait(100)

    def child():
        reloads = any(thread.name == "reloader" for thread in threading.enumerate())
        os._exit(0 if reloads and watched.current == "new" else 1)

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    assert process.exitcode == 0
