import json
from pathlib import Path

import pandas as pd
import pytest
from prometheus_client.parser import text_string_to_metric_families

from onlinectr.analysis.evaluation.slices import BUSIEST
from tests.training.live.following import HEADER, append, catch_up, rows


def test_the_busiest_values_get_recent_metrics(cli):
    append("live.log", HEADER + rows(0, 3000))
    log = pd.read_csv("live.log", dtype=str)
    row_id, column = log.columns[0], log.columns[-1]
    words = "--by", f"{column},{row_id},{column}:{row_id}", "--recent-rows", 700, "--metrics-file", "m.prom"
    slices = catch_up(cli, *words).json["slices"]
    recent = log.assign(p=pd.read_csv("p.csv").iloc[:, -1]).astype({"click": int})[-700:]
    listed = [one for one in slices[column] if one["value"] is not None]
    assert [one["rows"] for one in listed] == recent[column].value_counts().tolist()[:BUSIEST]
    families = text_string_to_metric_families(Path("m.prom").read_text())
    samples = [one for family in families if family.name == "onlinectr_slice_expected_clicks" for one in family.samples]
    exposed = {(one.labels["column"], one.labels["value"]): one.value for one in samples}
    assert len(exposed) == len(listed) + 2 * BUSIEST
    for one in listed:
        own = recent[recent[column] == one["value"]]
        assert one["clicks"] == own.click.sum()
        assert exposed[column, one["value"]] == one["expected_clicks"] == pytest.approx(own.p.sum(), rel=1e-5)
    append("live.log", rows(3000, 3100))
    shown = cli("fit", "--follow", "live.log", "--model", "m", "--idle-exit", 0, *words)
    assert shown.status == 0 and f"Recent rows by {column}" in shown.out


def test_rows_that_lack_the_column_are_in_the_missing_slice(cli):
    def lines(count, ending):
        return "".join(f"{int(row % 7 == 0)},s{row % 5}{ending}\n" for row in range(count)).encode()

    def rows_by_note():
        follow = "fit", "--follow", "live.log", "--model", "m", "--idle-exit", 0, "--json"
        last_status = cli(*follow, "--ignore", "note", "--by", "note").out.splitlines()[-1]
        slices = json.loads(last_status)["slices"]
        return {one["value"]: one["rows"] for one in slices["note"]}

    append("live.log", b"click,site,note\n" + lines(1200, ",n") + b"click,site\n" + lines(300, ""))
    assert rows_by_note() == {"n": 1200, "": 300}
    append("live.log", lines(100, ""))
    assert rows_by_note() == {"": 100}
