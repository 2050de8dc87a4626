import io
import pickle

import pytest

import onlinectr
from tests.simulators.service import until


def names_in(model):
    """The package's own classes and functions that a pickle names."""
    found = set()

    class Lister(pickle.Unpickler):
        def find_class(self, module, name):
            found.add(f"{module}.{name}")
            return super().find_class(module, name)

    Lister(io.BytesIO(pickle.dumps(model))).load()
    return {name for name in found if name.startswith("onlinectr")}


def test_a_pickle_names_only_public_classes(frame, sample):
    empty = onlinectr.ClickModel(bits=8, half_life="1d", ignore="C1")
    summarised = onlinectr.fit(sample, bits=8, holdout_day=10, denoise=True, by="C1")
    assert names_in(empty) == names_in(summarised) == {"onlinectr.ClickModel"}
    classifier = onlinectr.ClickClassifier(bits=8).partial_fit(frame[["C1", "C14"]][:50], frame["click"][:50])
    assert names_in(classifier) == {"onlinectr.ClickModel", "onlinectr.ClickClassifier"}


def test_an_empty_model_keeps_its_options(frame):
    model = pickle.loads(pickle.dumps(onlinectr.ClickModel(bits=8, ignore="C1")))
    model.learn(frame[:50])
    assert model.columns["ignored"] == ["C1"] and model.inspect()["options"]["bits"] == 8


def test_the_first_rows_are_not_pickled():
    model = onlinectr.ClickModel(bits=8)
    model.learn([{"email": f"person{number}@example.test", "click": number % 2} for number in range(50)])
    assert b"example.test" not in pickle.dumps(model)


def test_a_pickled_watched_model_takes_up_new_checkpoints(frame, tmp_path):
    path = tmp_path / "m"
    onlinectr.fit(frame[:1000], bits=8).save(path)
    twin = pickle.loads(pickle.dumps(onlinectr.load(path, watch=True)))
    onlinectr.fit(frame[:2000], bits=8).save(path, overwrite=True)
    until(lambda: twin.progressive["rows"] == 2000)
    with pytest.raises(onlinectr.UsageError):
        twin.learn(frame[:1])
