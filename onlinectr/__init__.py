"""A streaming learner for ad click logs. See docs/python.md.

The API is imported on first use, since the command line's --help passes through here.
"""

import importlib
from typing import TYPE_CHECKING

from onlinectr.errors import DataError, ModelError, OnlinectrError, UsageError

if TYPE_CHECKING:
    from onlinectr.api.click_model import ClickModel, fit, load, tune
    from onlinectr.api.estimator import ClickClassifier as ClickClassifier
else:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"onlinectr.api.{_HOMES[name]}"), name)


_HOMES = {"ClickClassifier": "estimator"} | dict.fromkeys(["ClickModel", "fit", "load", "tune"], "click_model")

# Not the estimator: `import *` would then need scikit-learn.
__all__ = ["ClickModel", "DataError", "ModelError", "OnlinectrError", "UsageError", "fit", "load", "tune"]


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
