"""The migration of pickles from releases 0.1.0 and 0.2.0. Only they import this module, since they name it first.

They also name private classes of modules that are gone. Each of those is unpickled as an `OldObject`, which only holds
its attributes.
"""

import io
import pickle
import sys
import types
from typing import Any

from onlinectr.api import click_model
from onlinectr.api.data import frame_log, lines_log
from onlinectr.api.online_model import OnlineModel, WarmUpBuffer
from onlinectr.logs.sources.logs import Log
from onlinectr.model import store
from onlinectr.options.config import Config


class OldObject:
    """Stands for any class or function of an earlier release, and keeps the arguments of a call."""

    arguments: tuple[Any, ...]

    def __new__(cls, *arguments: Any) -> "OldObject":
        self = super().__new__(cls)
        self.arguments = arguments
        return self


class OldUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return OldObject if module.startswith("onlinectr.") else super().find_class(module, name)


class ClickModel(click_model.ClickModel):
    """It becomes a `ClickModel` of this release as it takes its state."""

    def __setstate__(self, state: Any) -> None:
        """0.2.0 pickled its three parts as bytes, and 0.1.0 as a tuple."""
        online, warm_up, summary = OldUnpickler(io.BytesIO(state)).load() if isinstance(state, bytes) else state
        self.__class__ = click_model.ClickModel  # type: ignore[assignment]
        click_model.ClickModel.__init__(self)
        self.summary = summary
        self._online = online_model(online) if online else None
        self._warm_up = warm_up_buffer(warm_up) if warm_up else None


def online_model(old: OldObject) -> OnlineModel:
    """It was pickled as `OnlineModel(loads(file))`, or as `Live(loads(file), leaks)`."""
    (file,) = old.arguments[0].arguments
    checkpoint = store.checkpoint_from_bytes(file)
    return OnlineModel(checkpoint.model, checkpoint.components)


def warm_up_buffer(old: Any) -> WarmUpBuffer:
    options = old.given if hasattr(old, "given") else stated_options(old.config)
    return WarmUpBuffer(Config.parse(options), tuple(map(memory_log, old.logs)), old.rows, old.guessed_from)


def stated_options(config: Any) -> dict[str, Any]:
    groups = [group for group in vars(config).values() if isinstance(group, OldObject)]
    return {name: value for group in groups for name, value in vars(group).items() if name in config.explicit}


def memory_log(old: Any) -> Log:
    """Its opener was a partial function of JSON Lines, or of an Arrow table."""
    (rows,) = old.opener.args
    return lines_log(rows) if isinstance(rows, bytes) else frame_log(rows, lambda _: True, {})


# The caller's own unpickler reads the parts of a pickle from 0.1.0, so their modules must be there to import.
MODULES_OF_FIRST_RELEASE = {
    "onlinectr.api.online": ("Live", "Opening"),
    "onlinectr.parsing.leaks": ("Leaks",),
    "onlinectr.parsing.tables": ("Ready",),
    "onlinectr.sources.logs": ("Log",),
    "onlinectr.store": ("loads",),
}
for module_name, names in MODULES_OF_FIRST_RELEASE.items():
    module = sys.modules.setdefault(module_name, types.ModuleType(module_name))
    vars(module).update(dict.fromkeys(names, OldObject))
