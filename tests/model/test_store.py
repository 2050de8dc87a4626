import os
import random
import resource
import subprocess
from pathlib import Path

import numpy as np
import orjson
import pytest
from safetensors.numpy import save_file

from onlinectr.errors import ModelError
from onlinectr.model import store
from tests.conftest import COMMAND


@pytest.fixture
def saved(cli, sample):
    assert cli("fit", sample, "--model", "m", "--bits", 16).status == 0
    return Path("m")


def test_a_model_comes_back_whole(saved):
    model = store.load(saved)
    model.notes, model.extras = {"place": [3, "x"]}, {"waiting": np.arange(5), "none": np.empty((0, 2))}
    store.save(model, "again")
    again = store.load("again")
    assert (again.schema, again.options, again.notes) == (model.schema, model.options, model.notes)
    assert again.extras["waiting"].tolist() == [0, 1, 2, 3, 4] and again.extras["none"].shape == (0, 2)
    assert all(array.tobytes() == again.arrays()[name].tobytes() for name, array in model.arrays().items())


def test_only_touched_slots_are_saved(cli, sample):
    cli("fit", sample, "--model", "m", "--learner", "ftrl")
    assert Path("m").stat().st_size < 2**22


def test_any_damage_is_noticed(saved):
    whole = saved.read_bytes()
    header = 8 + int.from_bytes(whole[:8], "little")
    places = random.Random(0).sample(range(header), 200) + random.Random(0).sample(range(header, len(whole)), 20)
    changed = (whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in places)
    for damaged in (b"", whole[: len(whole) // 2], b"id,click\n1,0\n", *changed):
        saved.write_bytes(damaged)
        with pytest.raises(ModelError):
            store.load(saved)


def save_with_checksum(description, tensors):
    description = description | {"checksum": store.checksum(description, sorted(tensors.items()))}
    save_file(tensors, "x", {store.ENTRY: orjson.dumps(description).decode()})


def test_a_description_of_the_wrong_form_is_a_model_error(saved):
    description, tensors, *_ = store.read(saved)
    changes = [{key: "x"} for key in ("layout", "schema", "options", "notes")] + [{"format": 0}]
    changes += [{"schema": description["schema"] | {key: [[None]]}} for key in description["schema"]]
    changes.append({"schema": description["schema"] | {"time_style": "x"}})
    for change in changes:
        save_with_checksum(description | change, tensors)
        with pytest.raises(ModelError):
            store.load("x")


def test_a_services_state_of_the_wrong_size_is_a_model_error(cli, sample):
    follow = "fit", "--follow", sample, "--bits", 8, "--idle-exit", 0, "--model"
    assert cli(*follow, "m").status == 0
    description, tensors, *_ = store.read("m")
    for name in "flags", "counts", "guard.counts", "guard.traffic":
        save_with_checksum(description, tensors | {"extras." + name: tensors["extras." + name].ravel()[1:].copy()})
        assert "is damaged" in cli(*follow, "x").err


def test_a_damaged_or_later_model_is_never_a_fresh_start(cli, saved, sample, monkeypatch):
    with monkeypatch.context() as later:
        model = store.load(saved)
        later.setattr(store, "FORMAT", store.FORMAT + 1)
        store.save(model, saved)
    result = cli("fit", sample, "--model", saved, "--resume")
    assert result.status == 1 and "later version" in result.err
    saved.write_bytes(b"")
    assert cli("fit", sample, "--model", saved, "--resume").status == 1 and saved.read_bytes() == b""


def test_a_failed_write_leaves_the_old_model(saved, sample):
    before = saved.read_bytes()
    done = subprocess.run(
        [*COMMAND, "fit", sample, "--model", saved, "--resume"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)),
        capture_output=True,
    )
    assert done.returncode == 1 and b"left as it was" in done.stderr
    assert saved.read_bytes() == before and not list(Path().glob("*.draft"))


def test_a_second_writer_is_kept_off(cli, saved, sample):
    with store.writing(saved):
        result = cli("fit", sample, "--model", saved, "--overwrite")
    assert result.status == 1 and "locked" in result.err


def test_saving_keeps_permissions_and_links(cli, saved, sample):
    saved.chmod(0o640)
    Path("link").symlink_to(saved)
    assert cli("fit", sample.with_name("noisy_avazu_like.csv"), "--model", "link", "--resume").status == 0
    assert Path("link").is_symlink() and saved.stat().st_mode & 0o777 == 0o640
    assert store.load(saved).progressive.whole.rows == 11_000


def test_a_pipe_or_a_device_is_never_replaced_by_a_model(cli, sample):
    os.mkfifo("pipe")
    result = cli("fit", sample, "--model", "pipe", "--overwrite")
    assert result.status == 1 and "regular file" in result.err and Path("pipe").is_fifo()
