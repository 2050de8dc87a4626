"""Rows that arrive twice are learned once, if they have ids. Equal rows without unique ids are real."""

import copy
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import onlinectr
from onlinectr.checks.duplicates import by_id, index, repeat_screen
from onlinectr.checks.duplicates.by_id import RecentIds, Uniqueness
from onlinectr.checks.duplicates.fingerprint_ring import SEGMENT, FingerprintRing

QUICK = "--bits", 12, "--json"
FOLLOW = "--follow", "--idle-exit", 0


def log_of(rows, seed=0):
    random = np.random.default_rng(seed)
    sites = random.integers(0, 20, rows)
    return pd.DataFrame(
        {
            "impression_id": seed * 10**6 + np.arange(rows),
            "time": 1709251200 + 5 * (seed * rows + np.arange(rows)),
            "site": [f"s{site}" for site in sites],
            "price": random.integers(1, 300, rows) / 100,
            "click": (random.random(rows) < 0.05 + sites / 100).astype(int),
        }
    )


CLEAN, FRESH = log_of(3000), log_of(200, 1)
RESENT = pd.concat([CLEAN, CLEAN.sample(300, random_state=0).rename(lambda at: at + at % 50)]).sort_index(kind="stable")


def predictions(path):
    return onlinectr.load(path).predict(FRESH).tolist()


@pytest.fixture
def fit(cli):
    def run(log, model, *options):
        if isinstance(log, pd.DataFrame):
            log.to_csv(f"{model}.csv", index=False)
            log = f"{model}.csv"
        result = cli("fit", log, "--model", model, *QUICK, *options)
        return result._replace(out=result.out.strip().rpartition("\n")[2])  # a followed log has earlier summaries

    return run


@pytest.mark.parametrize("options", [(), FOLLOW, ("--holdout-last", 500), ("--passes", 2), ("--shuffle",)], ids=str)
def test_resent_rows_give_the_model_of_the_clean_log(fit, options):
    result, clean = fit(RESENT, "resent", *options), fit(CLEAN, "clean", *options)
    assert result.json["rows"]["skipped"] == result.json["duplicates"] == 300
    assert "skipped 300 duplicate rows" in result.err and "duplicate" not in clean.err
    assert result.json["holdout"] == clean.json["holdout"] if options[:1] == ("--holdout-last",) else True
    assert predictions("resent") == predictions("clean") or options == ("--shuffle",)


def test_keep_duplicates(fit):
    assert fit(RESENT, "m", "--keep-duplicates").json["rows"]["trained"] == 3300


@pytest.mark.parametrize("again", [("--resume",), FOLLOW], ids=str)
def test_merged_and_rewritten_files_bring_only_their_new_rows(fit, again):
    Path("logs").mkdir()
    CLEAN[:1500].to_csv("logs/1.csv", index=False)
    CLEAN[1500:2900].to_parquet("logs/2.parquet")
    fit("logs", "m")
    shutil.rmtree("logs"), Path("logs").mkdir()
    CLEAN[:2900].sample(frac=1, random_state=0).iloc[:, ::-1].to_parquet("logs/merged.parquet", index=False)
    assert fit("logs", "m", *again).json["duplicates"] == 2900
    CLEAN.to_parquet("logs/merged.parquet")
    assert "merged.parquet has changed since it was learned" in fit("logs", "m", *again).err
    fit(CLEAN, "clean")
    assert predictions("m") == predictions("clean")


def test_rows_that_were_only_held_out_are_learned_later(fit):
    fit(CLEAN, "m", "--holdout-last", 500)
    assert fit(CLEAN[::-1], "m", "--resume").json["rows"]["trained"] == 500


@pytest.mark.parametrize("options", [(), FOLLOW], ids=str)
def test_a_join_skips_resent_impressions_across_a_restart(fit, options):
    clicks = CLEAN[CLEAN.click == 1][["impression_id", "time"]]
    pd.concat([clicks, clicks]).sort_index().to_csv("clicks.csv", index=False)
    options = "--clicks", "clicks.csv", "--join-on", "impression_id", "--wait", "60s", *options
    for model, log, overlap in ("clean", CLEAN, 0), ("resent", RESENT, 1000):
        Path(f"{model}.logs").mkdir()
        shown = log.drop(columns="click")
        for part, rows in enumerate([shown.loc[:1999], shown.loc[2000 - overlap :]]):
            rows.to_csv(f"{model}.logs/{part}.csv", index=False)
            assert fit(f"{model}.logs", model, *options, *["--resume"] * part).status == 0
    assert predictions("resent") == predictions("clean")


def test_python_skips_them_and_still_gives_each_a_prediction(tmp_path):
    clean, resent, kept = (onlinectr.ClickModel(bits=12, keep_duplicates=keep) for keep in (False, False, True))
    clean.learn(CLEAN)
    assert len(resent.learn(RESENT[:2800])) == 2800
    resent.save(tmp_path / "m")
    resent = onlinectr.load(tmp_path / "m")
    assert all(0 < resent.learn_one(row) < 1 for row in RESENT[2700:].to_dict("records"))
    assert resent.predict(FRESH).tolist() == clean.predict(FRESH).tolist()
    kept.learn(CLEAN)
    (kept := copy.deepcopy(kept)).learn(CLEAN)
    assert kept.progressive["rows"] == 6000


@pytest.mark.parametrize(
    "ids",
    [lambda at: at // 10, lambda at: at % 1500, lambda at: at * 0, lambda at: np.where(at % 3, at, np.nan)],
    ids=["of a request", "counted again", "constant", "some missing"],
)
def test_equal_rows_stay_where_the_ids_are_not_unique(fit, ids):
    log = CLEAN[["site", "click"]].assign(id=ids(CLEAN.index.to_numpy()))
    assert log.duplicated().any()
    assert fit(log, "m").json["rows"]["trained"] == 3000


def test_a_users_id_is_not_taken_for_a_unique_one(fit):
    random = np.random.default_rng(0)
    users = random.integers(0, 2500, 6000)
    log = pd.DataFrame({"id": users, "age": users % 7, "click": (random.random(6000) < 0.03).astype(int)})
    assert fit(log, "m").json["rows"]["trained"] == 6000


def test_without_an_id_rows_that_come_again_stay_and_are_reported(fit):
    log = CLEAN.drop(columns="impression_id")
    result = fit(pd.concat([log, log[-500:]]), "m")
    assert result.json["rows"]["trained"] == 3500 and "line 3002: the time goes back" in result.err
    assert "time goes back" in fit(log[100:], "m", "--resume").err
    other_server = log_of(3000, 2).drop(columns="impression_id").assign(time=log.time)
    few_kinds = log[["time", "click"]].assign(time=log.time // 3600 * 3600).sample(frac=1, random_state=0)
    for healthy in (pd.concat([log, other_server]), few_kinds):
        assert "time goes back" not in fit(healthy, "healthy", "--overwrite").err


def fingerprints(count, seed):
    return np.random.default_rng(seed).integers(2**20, 2**64, count, np.uint64)


@pytest.mark.parametrize("start", [0, 2**26 - 1000], ids=["new", "where the numbers wrap around"])
def test_the_ring_knows_exactly_its_latest_rows(start):
    ring, latest, random = FingerprintRing(2048), {}, np.random.default_rng(0)
    ring.counter[0] = written = start
    pool = fingerprints(3600, 0)
    for _ in range(100):
        rows = random.choice(pool, 200)
        for row, kind in zip(rows.tolist(), ring.look_up_and_add(rows), strict=True):
            is_known = row in latest and written // index.GROUP - latest[row] // index.GROUP < 2048 // index.GROUP
            assert kind == (index.REPEAT if is_known else index.NEW)
            if kind == index.NEW:
                latest[row], written = written, written + 1


def test_stray_repeats_are_found_ten_million_rows_later_and_after_a_restart():
    ids = RecentIds(FingerprintRing(by_id.WINDOW), Uniqueness())
    rows = fingerprints(11_000_000, 0)
    assert all(ids.repeats(batch, batch & 1) is None for batch in np.split(rows, 250))
    restored = FingerprintRing(by_id.WINDOW)
    restored.restore(ids.ring.arrays("ids"), "ids")
    batch = np.concatenate([rows[-10_000_000::10], rows[:400_000:1000]])
    for ring in ids.ring, restored:
        assert np.flatnonzero(RecentIds(ring, Uniqueness()).repeats(batch, batch & 1)).tolist() == list(
            range(1_000_000)
        )


def test_a_stretch_is_skipped_from_its_first_row_although_only_a_sample_is_looked_up(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(repeat_screen, "FIRST_ROWS", 0)
    monkeypatch.setattr(repeat_screen, "SMALL", 0)
    for name, rows in {
        "1.csv": CLEAN[:1500],
        "2.csv": pd.concat([CLEAN[1500:], CLEAN[:1]]),
        "3.csv": CLEAN[1:],
    }.items():
        rows.to_csv(name, index=False)
    assert onlinectr.fit(["1.csv", "2.csv", "3.csv"], learner="ftrl", bits=10).progressive["rows"] == 3000


def test_the_default_model_looks_up_every_row(monkeypatch):
    monkeypatch.setattr(repeat_screen, "FIRST_ROWS", 0)
    monkeypatch.setattr(repeat_screen, "SMALL", 0)
    assert onlinectr.fit(pd.concat([CLEAN, CLEAN[:1]]), bits=10).progressive["rows"] == 3000


def test_full_segments_are_written_once_and_removed_when_no_checkpoint_needs_them(tmp_path):
    model = onlinectr.fit(CLEAN, learner="ftrl", bits=10)
    model._online.loop.duplicates.ids.ring.append(fingerprints(SEGMENT, 0))
    model.save(path := tmp_path / "m")
    (segment,) = tmp_path.glob("m.state/*fixed*")
    written = segment.stat().st_mtime_ns
    (model := onlinectr.load(path)).learn(pd.concat([CLEAN, FRESH]))
    model.save(path, overwrite=True)
    assert model.progressive["rows"] == 3200 and segment.stat().st_mtime_ns == written
    onlinectr.fit(FRESH, learner="ftrl", bits=10).save(path, overwrite=True)
    assert not segment.exists()


def test_conversions_are_learned_once(fit):
    converted = (CLEAN.time + 600).where(CLEAN.click == 1).astype("Int64")
    for model, log in ("clean", CLEAN), ("resent", RESENT):
        table = log.drop(columns="click").assign(converted_at=converted[log.impression_id].array)
        assert fit(table, model, "--converted-at", "converted_at", "--wait", "1h").status == 0
    assert predictions("resent") == predictions("clean")


@pytest.mark.parametrize("options", [(), ("--holdout-last", 500)], ids=str)
@pytest.mark.parametrize("name", ["uuid", "log_id", "Event-UUID"])
def test_a_column_that_may_be_the_id_shows_duplicates_and_stays_a_feature(fit, name, options):
    result = fit(RESENT.rename(columns={"impression_id": name}), "m", *options)
    assert result.json["duplicates"] == 300
    assert name in result.json["columns"]["categorical"] or name.lower() in result.json["columns"]["categorical"]


@pytest.mark.parametrize("change", [("--ignore", "price"), ("--categorical", "slot")], ids=str)
def test_rows_are_known_after_a_change_of_columns(fit, change):
    fit(CLEAN[:2000], "m")
    wider = CLEAN.assign(slot=CLEAN.index % 3)
    assert fit(wider[1000:], "m", "--resume", *change).json["rows"]["trained"] == 1000
    assert fit(wider[500:], "m", "--resume").json["rows"]["trained"] == 0


def test_ids_that_start_again_after_a_change_of_columns_are_new_rows(fit):
    fit(CLEAN, "m")
    later = log_of(3000, 1).assign(impression_id=CLEAN.impression_id)
    assert fit(later, "m", "--resume", "--ignore", "price").json["rows"]["trained"] == 3000
