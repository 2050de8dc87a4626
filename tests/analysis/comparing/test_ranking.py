import itertools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from onlinectr.analysis.evaluation.ranking import RequestRanking
from onlinectr.batch import Batch


def reciprocal_rank(labels, scores):
    """The mean over every way to break the ties."""
    orders = (sorted(order, key=lambda row: -scores[row]) for order in itertools.permutations(range(len(labels))))
    return np.mean([1 / (1 + labels[order].argmax()) for order in orders])


def expected(rows, column):
    requests = [own for _, own in rows.groupby("page") if own.click.any()]
    aucs = [roc_auc_score(own.click, own[column], sample_weight=own.w) for own in requests if not own.click.all()]
    ranks = [reciprocal_rank(own.click.to_numpy(), own[column].to_numpy()) for own in requests]
    return pytest.approx((np.mean(aucs), np.mean(ranks)))


def test_figures_agree_with_scikit_learn(cli, requests):
    rows = requests.assign(w=np.arange(len(requests)) % 3 + 0.5, old=requests.old.round(1))
    rows.to_csv("log.csv", index=False)
    options = "--group page --baseline old --weight w --holdout-last 300 --predictions p.csv --json"
    summary = cli("fit", "log.csv", *options.split()).json
    rows = rows.assign(p=pd.read_csv("p.csv").click)[-300:]
    assert (summary["holdout"]["gauc"], summary["holdout"]["mrr"]) == expected(rows, "p")
    assert (summary["baseline"]["gauc"], summary["baseline"]["mrr"]) == expected(rows, "old")


def test_requests_are_runs_of_one_value_whatever_the_batches():
    keys, labels = np.array([7, 7, 0, 0, 9, 9, 9, 7, 7], np.uint32), np.array([1, 0, 1, 0, 0, 0, 1, 1, 1], "f4")
    nothing = np.empty((9, 0))
    batch = Batch("", np.arange(9), nothing, nothing, labels, np.ones(9, "f4"), np.zeros(9), requests=keys)
    probabilities = np.array([0.2, 0.1, 0.1, 0.2, 0.3, 0.1, 0.2, 0.1, 0.1], "f4")
    for size in (9, 2, 1):
        ranking = RequestRanking()
        for at in range(0, 9, size):
            ranking.add(batch[at : at + size], probabilities[at : at + size])
            found = ranking.metrics()
        assert found == {"gauc": 0.75, "mrr": 2.5 / 3, "groups": {"gauc": 2, "mrr": 3}}


def test_the_column_keeps_a_role_that_it_is_given(cli, requests, log):
    assert (
        "page" in cli("fit", log, "--group", "page", "--categorical", "page", "--json").json["columns"]["categorical"]
    )
    requests.rename(columns={"page": "request_id"}).to_csv("ids.csv", index=False)
    assert cli("fit", "ids.csv", "--group", "request_id", "--json").json["columns"]["id"] == "request_id"


def test_a_request_has_a_limit(cli):
    Path("log.csv").write_text("click,ad,page\n" + "1,a,p\n0,a,p\n" * 50_001)
    done = cli("fit", "log.csv", "--group", "page")
    assert (done.status, "line 100002: over 100,000 adjacent rows" in done.err) == (1, True)
