"""The learners by name, and running those that the options ask for side by side."""

import pkgutil
from typing import NamedTuple

import numpy as np

from onlinectr.batch import Array
from onlinectr.errors import UsageError
from onlinectr.model.features.examples import Examples, sampled
from onlinectr.model.features.pipeline import Features
from onlinectr.model.learners.contract import Learner, Prediction
from onlinectr.model.learners.linear.counting import INPUTS, CountingAdPredictor, ForHead
from onlinectr.native.jit import U64, kernel
from onlinectr.native.replay import Run
from onlinectr.options.learning import Learning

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
SPARE = "ftrl"  # the one that the head may do without: see `head/spare_learner.py`
DEFAULT = (SPARE, CORE)
ALL = (*DEFAULT, "ffm")
MAX_GROUPS = 64  # of stated fields, in the head: past that, fields share their coefficients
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
    """What the learners say of some rows. The last four are as in `ForHead`."""

    logits: Array  # float32 [rows, columns]: one for each setting of each learner
    variance: Array  # float32 [rows]
    priors: Array
    live_priors: Array
    effects: Array
    inputs: Array  # float32 [rows, groups * INPUTS], with no rows unless they were asked for


class Members:
    def __init__(self, options: Learning, features: Features) -> None:
        self.options, self.features = options, features
        self.names = chosen(options)
        factorised = [name for name in self.names if name in FACTORISED]
        needed = {*self.names, CORE} if factorised else set(self.names)
        self.learners = {name: build(name, options, features) for name in LEARNERS if name in needed}
        self.stacked = [] if features.origin.own_linear else factorised  # these add to the logit of the base
        for name in factorised if features.origin.own_linear else ():
            wrapper = pkgutil.resolve_name("onlinectr.model.learners.factorisation.own_linear:WithOwnLinear")
            self.learners[name] = wrapper(self.learners[name], features)
        self.base = "ftrl" if "all" in options.learner else CORE
        self.on_core = [CORE, *self.stacked] if self.base == CORE else [CORE]  # whose logits include AdPredictor's
        core = self.learners.get(CORE)
        self.core = core if isinstance(core, CountingAdPredictor) else None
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

    def score(
        self, examples: Examples, run: Run, later: Run, *, learn: bool, inputs: bool = False, stride: int = 1
    ) -> Outputs:
        """Each learner's logits from before it has seen the row.

        The core goes first, since the others learn at the level that it finds. Their logits are then moved to the
        level that it forecasts. `later` takes all the calls but those of the core and the base.

        The spare learner takes one row in `stride`, and its logit is NaN for the others.
        """
        if not self.options.mixed:
            return self.score_alone(examples, run, learn)
        for_head = self.room_for_head(examples, inputs)
        predictions: dict[str, Prediction] = {}
        rows = dict.fromkeys(self.learners, examples)
        if self.core:
            if stride > 1:
                rows[SPARE] = sampled(examples, self.core.totals, stride, run)
            predictions[CORE] = self.core.score(examples, run, for_head, learning=learn)
        for name, learner in self.learners.items():
            if name not in predictions:
                priors = predictions[self.base].logits[:, 0] if name in self.stacked else for_head.live_priors
                own = rows[name]._replace(prior_logits=priors)
                stage = run if name == self.base else later
                predictions[name] = learner.learn(own, stage) if learn else learner.predict(own, stage)

        logits = np.empty((examples.rows, self.width), np.float32)
        for name, prediction in predictions.items():
            learned_at = for_head.priors if name in self.on_core else for_head.live_priors
            later(copy_logits, prediction.logits, learned_at, for_head.priors, logits, self.columns[name].start)
        variance = predictions[self.variance_source].variance
        all_inputs = for_head.inputs.reshape(len(for_head.inputs), self.group_count() * INPUTS)
        return Outputs(logits, variance, for_head.priors, for_head.live_priors, for_head.effects, all_inputs)

    def score_alone(self, examples: Examples, run: Run, learn: bool) -> Outputs:
        (learner,) = self.learners.values()
        prediction = learner.learn(examples, run) if learn else learner.predict(examples, run)
        nothing = np.empty(0, np.float32)
        return Outputs(*prediction, examples.prior_logits, examples.prior_logits, effects=nothing, inputs=nothing)

    def room_for_head(self, examples: Examples, with_inputs: bool) -> ForHead:
        """Arrays for the core to fill. Without a core they are right as they are."""
        inputs = np.empty((examples.rows if with_inputs else 0, self.group_count(), INPUTS), np.float32)
        groups = self.groups() if with_inputs else NO_GROUPS
        if self.core:
            return ForHead.without_inputs(examples.rows)._replace(inputs=inputs, groups=groups)
        effects = np.zeros(examples.rows, np.float32)
        return ForHead(examples.prior_logits, examples.prior_logits, effects, inputs, groups)

    def arrays(self) -> dict[str, Array]:
        return {f"{name}.{part}": array for name, one in self.learners.items() for part, array in one.arrays().items()}


@kernel
def copy_logits(source: Array, old_priors: Array, new_priors: Array, target: Array, first_column: int) -> None:
    """Copy one learner's logits, and move them from one prior logit to another."""
    for k in range(source.shape[1]):
        for r in range(len(source)):
            target[r, U64(first_column + k)] = source[r, k] + (new_priors[r] - old_priors[r])
