"""Each public call's docstring has an example, and it runs."""

import copy
import doctest

import pytest

import onlinectr

PUBLIC = {name: getattr(onlinectr, name) for name in ("fit", "tune", "load", "ClickModel", "ClickClassifier")}
for kind in onlinectr.ClickModel, onlinectr.ClickClassifier:
    for name, member in vars(kind).items():
        # scikit-learn adds the methods whose names end in "_request".
        if not name.startswith("_") and not name.endswith("_request"):
            PUBLIC[f"{kind.__name__}.{name}"] = member


@pytest.mark.parametrize("name", PUBLIC)
def test_its_example_runs(name, fitted, samples, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sample_logs").symlink_to(samples)
    names = {"onlinectr": onlinectr, "model": copy.deepcopy(fitted)}
    example = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, names, name, None, 0)
    result = doctest.DocTestRunner().run(example)
    assert result.attempted and not result.failed
