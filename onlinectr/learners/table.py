"""The learners by name. Each is imported only by a run that uses it."""

import importlib

from onlinectr.errors import UsageError
from onlinectr.features.pipeline import Features
from onlinectr.learners.contract import Learner
from onlinectr.options.learning import Learning

# Each name is a module beside this one, with the options that only some learners use.
LEARNERS: dict[str, tuple[str, ...]] = {
    "ftrl": ("alpha", "beta", "l1", "l2", "half_life"),
    "adpredictor": ("half_life",),
    "sgd": ("alpha", "beta", "l2"),
    "constant": (),
    "fm": ("factors",),
    "ffm": ("factors",),
    "deepfm": ("factors",),
    "knn": ("neighbours", "window", "distance"),
}
DEFAULT = ("ftrl", "adpredictor")
ALL = ("adpredictor", "ffm", "deepfm")


def chosen(options: Learning) -> tuple[str, ...]:
    """The learners that the options ask for, in the table's order."""
    if unknown := set(options.learner) - {*LEARNERS, "all"}:
        raise UsageError(f"--learner: there is no {min(unknown)!r}; choose from {', '.join(LEARNERS)} or all")
    asked = {*(options.learner or DEFAULT), *(ALL if "all" in options.learner else ())}
    for name in options.stated():
        users = [learner for learner, used in LEARNERS.items() if name in used]
        if users and asked.isdisjoint(users):
            raise UsageError(f"--{name.replace('_', '-')} has no effect without --learner {' or '.join(users)}")
    return tuple(name for name in LEARNERS if name in asked)


def build(name: str, options: Learning, features: Features) -> Learner:
    return importlib.import_module(f"onlinectr.learners.{name}").build(options, features)


def only_for(name: str, options: Learning) -> Learning:
    """The same options for one learner alone: without those that only others use."""
    others = {option for used in LEARNERS.values() for option in used} - set(LEARNERS[name])
    kept = {key: value for key, value in options.stated().items() if key not in others}
    return Learning.pick(kept | {"learner": name})
