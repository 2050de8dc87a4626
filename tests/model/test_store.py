import os
import random
import resource
import subprocess
from pathlib import Path

import numpy as np
import pytest

from onlinectr.errors import ModelError
from onlinectr.model import store
from onlinectr.model.tensor_file import TensorFile, read_file
from onlinectr.support.saved import Saved
from tests.conftest import COMMAND


@pytest.fixture
def saved(cli, sample):
    assert cli("fit", sample, "--model", "m", "--bits", 16).status == 0
    return Path("m")


def test_a_model_comes_back_whole(saved):
    model = store.load(saved)
    own = Saved({"place": [3, "x"]}, {"none": np.empty((0, 2))}, {"waiting": np.arange(5)})
    store.save(model, "again", {"own": own})
    again, components, *_ = store.load_checkpoint("again", with_state=True)
    assert (again.schema, again.options, components["own"].values) == (model.schema, model.options, own.values)
    assert components["own"].private["waiting"].tolist() == [0, 1, 2, 3, 4]
    assert components["own"].arrays["none"].shape == (0, 2)
    assert not store.load_checkpoint("again").components["own"].private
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
    TensorFile.of(description, tensors).write("x")


def test_a_description_of_the_wrong_form_is_a_model_error(saved):
    with saved.open("rb") as file:
        description, tensors, _ = read_file(file, saved)
    changes = [{key: "x"} for key in ("layout", "schema", "options", "components")] + [{"format": 0}]
    changes += [{"schema": description["schema"] | {key: [[None]]}} for key in description["schema"]]
    changes.append({"schema": description["schema"] | {"time_style": "x"}})
    for change in changes:
        save_with_checksum(description | change, tensors)
        with pytest.raises(ModelError):
            store.load("x")


def test_a_services_state_of_the_wrong_size_is_a_model_error(cli, sample):
    follow = "fit", "--follow", sample, "--bits", 8, "--idle-exit", 0, "--model"
    assert cli(*follow, "m").status == 0
    for component, name in ("noise", "unlikely"), ("live", "counts"), ("guard", "traffic"), ("leaks", "counts"):
        model, saved, *_ = store.load_checkpoint("m", with_state=True)
        arrays = saved[component].arrays if name in saved[component].arrays else saved[component].private
        arrays[name] = arrays[name].ravel()[1:]
        store.save(model, "x", saved)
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
