"""From format 1 to 2."""

import math
import struct
from typing import Any

import numpy as np

from onlinectr.batch import Array


def rebuild_guard(description: dict[str, Any], tensors: dict[str, Array]) -> None:
    """The guard keeps its usual rate, its counts, a stated limit and any pause. A live run keeps its count of flags."""
    if ledger := description["notes"].get("ledger"):
        tensors["extras.flagged"] = np.array([ledger.pop("flagged"), tensors["extras.counts"][2]])
    if "extras.guard" not in tensors:
        return
    old = tensors.pop("extras.guard").tolist()
    rows, clicks, trials, rate, _, _, paused, pauses, skipped, last_time, since, since_time, *limit = old
    now, usual = [rows, last_time, 0, 0], [0, 0, clicks, trials]
    state = {"now": now, "cell": now, "block": now, "usual": usual, "recent": usual, "last_time": last_time}
    dead = {"start": [since, since_time, 0, 0], "stop": now, "since": since, "rate": rate, "expected_rate": rate}
    dead = dead | {"status": 3, "evidence": 25.0, "peak": 25.0, "scale": 1.0, "review": 50.0} if paused else {}
    dead |= {"most_rows": limit[0], "most_seconds": limit[1]}
    tensors["extras.guard.counts"] = np.array([pauses, skipped], np.int64)
    for part, fields in {"state": state, "tests": dead}.items():  # a field has a row for each record that it sets
        for name, value in fields.items():
            tensors[f"extras.guard.{part}.{name}"] = np.nan_to_num([value], posinf=np.inf)


def keep_normalisation(description: dict[str, Any], tensors: dict[str, Array]) -> None:
    """Cells are hashed by the rules that the model was trained with."""
    schema = description["schema"]
    schema |= {"normalisation": 1, "separators": dict.fromkeys(schema.pop("spaced"), " ")}


def name_waiting_columns(description: dict[str, Any], tensors: dict[str, Array]) -> None:
    """A join's waiting impressions have the model's columns, which may now change while they wait."""
    if journal := description["notes"].get("join", {}).get("journal"):
        journal["schema"] = description["schema"]


def forget_leak_counts(description: dict[str, Any], tensors: dict[str, Array]) -> None:
    """They were counts of placeholder words. The leak detector starts again, with every column as a candidate."""
    tensors.pop("extras.leaks", None)
    description["notes"].pop("born_live", None)


def record_files(description: dict[str, Any], tensors: dict[str, Array]) -> None:
    """A followed log's offsets become a record of files. A plain fit left only hashes of its last rows, which stay."""
    notes, last_rows = description["notes"], tensors.pop("extras.bookmark", None)
    if last_rows is not None and "marks" not in notes:
        tensors["extras.last_rows"] = last_rows
    for name, owner in ("files", notes), ("click_files", notes.get("join", {})):
        if (marks := owner.pop("marks", None)) is not None:
            latest = marks[-1] if marks else {"titles": [], "torn": False}
            notes[name] = {"began": 1, "titles": latest["titles"], "torn": latest["torn"], "revision": len(marks)}
            tensors[f"extras.{name}"] = np.frombuffer(b"".join(map(_packed_position, marks)), np.uint8)


def _packed_position(mark: dict[str, Any]) -> bytes:
    """The first bytes had a checksum for each doubling of their size, and now have one for every second doubling."""
    *shorter, last = heads = mark["heads"]
    checksums = b"".join(checksum.to_bytes(4, "little") for _, checksum in [*shorter[:12:2], last])
    start, stop, checksum = mark["tail"] or (0, 0, 0)
    offset = last[0] if mark["past"] else mark["offset"]
    end = offset, *((stop - start, checksum) if stop == offset else (0, 0))
    stamp, flags = (mark["inode"], 0, min(mark["drained"], 1)), (False, not mark["past"], mark["live"], mark["past"])
    fields = heads[0][0], last[0], checksums, *end, mark["line"], *mark["header"], 0, *stamp, *flags
    return struct.pack("<2I28s q2I q 2q I Q2q 4?", *fields)


def replace_mix(description: dict[str, Any], tensors: dict[str, Array]) -> None:
    """The mix becomes a head with the same shares. Its click statistics start empty, and have no weight at first."""
    options, schema = description["options"], description["schema"]
    asked = options["learner"] or ["ftrl", "adpredictor"]
    options["learner"] = names = sorted({*asked, *["adpredictor", "ffm", "deepfm"] * ("all" in asked)} - {"all"})
    linears = [f"learners.{name}.linear." for name in names if name in ("fm", "ffm", "deepfm")]
    for name in [name for name in tensors if name.startswith("features.counts")]:
        tensors[name.replace("counts", "counts_snapshot")] = tensors[name]
    tensors["horizon.position"] = np.array([tensors["progressive.whole.sums"][0], 0, 0])
    tensors["horizon.clock"] = np.array([0, np.nan, np.nan, np.nan])
    if not (linears or names[1:]):
        return

    for name in linears + ["learners.adpredictor."] * ("adpredictor" in names):
        fixed = len(tensors[name + "squares"]) - 1  # all lists had one prior, after those of the fixed fields
        precisions = tensors[name + "precisions"][np.arange(fixed + len(schema["multi"])).clip(0, fixed)]
        tensors[name + "params"], tensors[name + "totals"] = np.pad(precisions, ((0, 0), (0, 3))).ravel(), np.zeros(2)
        tensors[name + "table"] = np.pad(tensors[name + "table"], ((0, 0), (0, 2)))
    settings = tensors["learners.ftrl.table"].shape[1] // 2 if "ftrl" in names else 0
    if settings == 1:  # to state any of FTRL's options ran just that setting; now one must differ from its default
        options["beta"] = math.nextafter(1 if options["beta"] is None else options["beta"], 2)
    shares, intercept = np.ones(1), 0.0
    if names[1:]:
        shares = tensors["learners.mix.shares"]
        intercept = -shares @ (tensors["learners.mix.gain"] * tensors["learners.mix.surplus"]).clip(-0.5, 0.5)
        shares = shares[: len(names) + (settings == 2)]
    if linears and "adpredictor" not in names:  # they now come with one, which starts empty and with no share
        novelties = len(schema["categorical"]) + len(schema["numeric"]) + bool(schema["time"])
        shares, name = np.insert(shares, settings, 0), "learners.adpredictor."
        tensors[name + "params"] = np.tile(
            np.array([10, 0, 0, 0], np.float32), len(tensors[linears[0] + "params"]) // 4 - novelties
        )
        tensors[name + "table"], tensors[name + "table:touched"] = np.zeros((0, 4), np.float32), np.zeros(0, np.uint8)
        tensors[name + "scale"], tensors[name + "totals"] = np.ones(1, np.float32), np.zeros(2)
    tensors["learners.head.weights"] = np.append(intercept, shares).astype(np.float32)
    tensors["learners.head.level"] = np.array([0, 0, 0.08, *[0] * 11])


def complete_join(description: dict[str, Any], tensors: dict[str, Array]) -> None:
    """A join gets an empty heap of clicks to check. Its records of health and of the logs' order start anew."""
    if "extras.join.entries" in tensors:
        tensors["extras.join.heap"] = np.zeros(0, np.uint64)


STEPS = (
    rebuild_guard,
    forget_leak_counts,
    keep_normalisation,
    name_waiting_columns,
    record_files,
    complete_join,
    replace_mix,
)
