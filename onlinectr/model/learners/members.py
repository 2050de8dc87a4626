"""The learners by name, and running those that the options ask for side by side."""

import pkgutil
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from onlinectr.batch import Array
from onlinectr.errors import UsageError
from onlinectr.model.features.examples import Examples
from onlinectr.model.features.pipeline import Features
from onlinectr.model.learners.contract import Learner, Prediction
from onlinectr.model.learners.linear.counting import INPUTS, CountingAdPredictor, Extras
from onlinectr.native.replay import Run, call
from onlinectr.options.learning import Learning
from onlinectr.support.cores import each

# Each learner's constructor, which is imported only by a run that uses it, and the options that not all learners use.
LEARNERS: dict[str, tuple[str, tuple[str, ...]]] = {
    "ftrl": ("linear.ftrl:build", ("alpha", "beta", "l1", "l2", "half_life")),
    "adpredictor": ("linear.adpredictor:AdPredictor", ("half_life",)),
    "sgd": ("linear.sgd:Sgd", ("alpha", "beta", "l2")),
    "constant": ("linear.constant:Constant", ()),
    "fm": ("factorisation.fm:Fm", ("factors", "half_life")),
    "ffm": ("factorisation.ffm:Ffm", ("factors", "half_life")),
    "deepfm": ("factorisation.deepfm:DeepFm", ("factors", "half_life")),
    "knn": ("knn:Knn", ("neighbours", "window", "distance")),
}
CORE = "adpredictor"  # under a head it is `CountingAdPredictor`; it also gives the variance
FACTORISED = ("fm", "ffm", "deepfm")  # they add to the logit of a linear learner, their base
DEFAULT = ("ftrl", CORE)
ALL = (*DEFAULT, "ffm")
MAX_GROUPS = 64  # of stated fields, in the head: past that, fields share their coefficients
PARALLEL_FEATURES = 2**16  # in a batch, from which a second thread pays
NO_GROUPS = np.empty(0, np.int64)


def chosen(options: Learning) -> tuple[str, ...]:
    """The learners that the options ask for, in the order of `LEARNERS`."""
    if unknown := set(options.learner) - {*LEARNERS, "all"}:
        raise UsageError(f"--learner: there is no {min(unknown)!r}; choose from {', '.join(LEARNERS)} or all")
    asked = {*(options.learner or DEFAULT), *(ALL if "all" in options.learner else ())}
    for name in options.stated():
        users = [learner for learner, (_, used) in LEARNERS.items() if name in used]
        if users and asked.isdisjoint(users):
            raise UsageError(f"--{name.replace('_', '-')} has no effect without --learner {' or '.join(users)}")
    return tuple(name for name in LEARNERS if name in asked)


def build(name: str, options: Learning, features: Features) -> Learner:
    if name == CORE and options.mixed:
        return CountingAdPredictor(options, features)
    return pkgutil.resolve_name(f"onlinectr.model.learners.{LEARNERS[name][0]}")(options, features)


def only_for(name: str, options: Learning) -> Learning:
    """The same options for one learner alone: without those that only others use."""
    others = {option for _, used in LEARNERS.values() for option in used} - set(LEARNERS[name][1])
    kept = {key: value for key, value in options.stated().items() if key not in others}
    return Learning.pick(kept | {"learner": name})


class Outputs(NamedTuple):
    logits: Array  # float32 [rows, columns]: one for each setting of each learner
    variance: Array  # float32 [rows]
    effects: Array  # float32 [rows]: this and the next are the core's `Extras`
    inputs: Array  # float32 [rows, groups * INPUTS], with no rows unless they were asked for


class Members:
    def __init__(self, options: Learning, features: Features) -> None:
        self.options, self.features, own_linear = options, features, features.own_linear
        self.names = chosen(options)
        needed = {*self.names, *(CORE for name in self.names if name in FACTORISED)}
        self.learners = {name: build(name, options, features) for name in LEARNERS if name in needed}
        self.stacked = [name for name in self.names if name in FACTORISED and not own_linear]
        for name in set(FACTORISED) & needed if own_linear else ():
            wrapper = pkgutil.resolve_name("onlinectr.model.learners.factorisation.format1:WithOwnLinear")
            self.learners[name] = wrapper(self.learners[name], features)
        self.base = "ftrl" if "all" in options.learner else CORE  # so that the core, which is slower, runs beside them
        firsts = [name for name in reversed(self.learners) if name not in self.stacked]
        self.chains = [[name, *self.stacked * (name == self.base)] for name in firsts]  # each can have a thread
        self.core = core if isinstance(core := self.learners.get(CORE), CountingAdPredictor) else None
        self.variance_source = CORE if CORE in self.names or self.stacked else self.names[0]
        ends = np.cumsum([learner.settings for learner in self.learners.values()]).tolist()
        self.columns = dict(zip(self.learners, map(slice, [0, *ends], ends), strict=False))
        self.width = ends[-1]

    def groups(self) -> Array:
        """For the bias and each field, the group whose coefficients it has in the head. The bias's is not used."""
        stated, found = np.arange(self.features.stated) % MAX_GROUPS, np.arange(len(self.features.found))
        return np.concatenate([[0], stated, min(len(stated), MAX_GROUPS) + found])

    def group_count(self) -> int:
        return min(self.features.stated, MAX_GROUPS) + len(self.features.found) if self.core else 0

    def score(self, examples: Examples, run: Run, *, learn: bool, inputs: bool = False) -> Outputs:
        """Each learner's logits from before it has seen the row."""
        rows, count = examples.rows, self.group_count()
        predictions: dict[str, Prediction] = {}
        room, groups = np.empty((rows * inputs, count, INPUTS), np.float32), self.groups() if inputs else NO_GROUPS
        extras = Extras(np.zeros(rows, np.float32), room, groups)

        def apply(names: Sequence[str]) -> None:
            for name in names:
                learner = self.learners[name]
                own = (
                    examples._replace(prior_logits=predictions[self.base].logits[:, 0])
                    if name in self.stacked
                    else examples
                )
                method = learner.learn if learn else learner.predict
                predictions[name] = method(own, run, *[extras] * (learner is self.core))

        each(apply, self.chains, at_once=run is call and len(examples.slots) >= PARALLEL_FEATURES)
        logits = next(iter(predictions.values())).logits
        if len(predictions) > 1:
            logits = np.empty((rows, self.width), np.float32)
            for name, columns in self.columns.items():
                run(np.copyto, logits[:, columns], predictions[name].logits)
        variance = predictions[self.variance_source].variance
        return Outputs(logits, variance, extras.effects, room.reshape(len(room), count * INPUTS))

    def arrays(self) -> dict[str, Array]:
        return {f"{name}.{part}": array for name, one in self.learners.items() for part, array in one.arrays().items()}
