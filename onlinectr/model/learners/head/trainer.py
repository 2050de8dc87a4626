"""Training the head the way that it will be used: on rows that the learners have not yet seen.

While an epoch lasts, some of its rows are sampled. At its end they are scored by a snapshot of the learners from its
start, which gives the regression rows of every age up to an epoch. Then the snapshot is renewed.

Now and then (`schedule.py`) the head is refitted to the sample. Less often, the sample is also used to estimate each
field's prior, to choose the passing parts, to add and drop crosses, and to grow the trees.
"""

import math
from collections.abc import Mapping

import numpy as np

from onlinectr.batch import Array, Batch
from onlinectr.model.features.crosses import MAX_PARTS, Cross
from onlinectr.model.features.examples import Examples
from onlinectr.model.learners.head import regression
from onlinectr.model.learners.head.crossing import revise_crosses
from onlinectr.model.learners.head.field_priors import centre_terms, estimate_means, estimate_variances
from onlinectr.model.learners.head.freshness import fit_with_ages
from onlinectr.model.learners.head.head import Head
from onlinectr.model.learners.head.passing_search import SLOW, PassingSearch
from onlinectr.model.learners.head.regression import HeadFit, TrainingRows
from onlinectr.model.learners.head.sample import CHUNK, NOT_DRAWN, RowSample
from onlinectr.model.learners.head.schedule import FIRST_SEARCH, PROGRESS, Schedule
from onlinectr.model.learners.head.snapshot import Snapshot
from onlinectr.model.learners.head.spare_learner import STRIDE, SpareLearner
from onlinectr.model.learners.maths import LIMIT
from onlinectr.model.learners.members import Outputs
from onlinectr.native.jit import kernel
from onlinectr.native.replay import Run, call
from onlinectr.support.cores import each
from onlinectr.support.records import as_numbers

RECENCY = 0.2  # a row counts by this power of its position, as a share of the log
RECENT_CLICKS = 100  # in a log with so few, the rows count about equally
SHARE_PRECISION = 1.0  # of the prior of the intercept and the shares
MAX_PASSING_FIELDS = 128  # that are tried for a passing part
DRIFT_RATIO = 100.0  # a slow passing part's variance, over the least variance of its field's lasting weights


class Trainer:
    def __init__(self, head: Head) -> None:
        self.head = head
        self.members = head.members
        self.features = head.members.features
        assert self.features.clock
        self.clock = self.features.clock
        self.fresh = self.members.options.fresh
        self.schedule = Schedule(self.features.stated)
        self.snapshot = Snapshot(self.members)
        self.spare = SpareLearner(head)
        self.sample = RowSample(self.features.schema, len(head.coefficients))
        self.precisions = np.full(len(head.coefficients), regression.PRECISION)
        self.precisions[: len(head.weights)] = SHARE_PRECISION
        self.state = np.array([(1, 0, FIRST_SEARCH, FIRST_SEARCH, FIRST_SEARCH)], PROGRESS)
        self.progress = self.state[0]

    def spare_stride(self) -> int:
        """The spare learner takes one row in so many. That changes only between epochs."""
        is_long = self.schedule.is_long(self.sample.tally["epoch"][0])
        return STRIDE if is_long and self.spare.has_no_share() else 1

    def learn(self, batch: Batch, examples: Examples, run: Run, later: Run) -> tuple[Outputs, Array]:
        """Let the learners learn the rows, and sample them. Returns their outputs, and the head's lasting logits."""
        places = self.sample.add(batch, run)
        if not self.fresh:
            self.snapshot.prepare()
        inputs = self.fresh or bool(self.head.boosting)
        outputs = self.members.score(examples, run, later, learn=True, inputs=inputs, stride=self.spare_stride())
        if self.fresh:
            later(self.add_fresh_inputs, outputs, places)
        logits = self.head.lasting_logits(examples, outputs, later)
        later(note_live_scores, self.sample.storage.facts, places, examples, outputs.live_priors, logits)
        return outputs, logits

    def add_fresh_inputs(self, outputs: Outputs, places: Array) -> None:
        """With a horizon of 0, the head is trained on what the live learners say."""
        if self.sample.scored < len(self.sample):  # so that the call can be repeated after an interrupt
            self.sample.add_inputs(design_matrix(outputs, places != NOT_DRAWN))

    def score_sample(self) -> None:
        """Give the epoch's sampled rows their inputs from the snapshot."""

        def inputs_from(start: int) -> Array:
            rows = slice(start, start + CHUNK)
            facts = self.sample.facts[rows]
            facts["age"] = self.snapshot.ages(facts["time"], facts["learned_at"])
            examples = self.features.apply(self.sample.batch(rows))
            examples.prior_logits[:] = self.snapshot.prior_logit
            examples.timing.ages[:] = facts["age"]
            outputs = self.snapshot.members.score(examples, call, call, learn=False, inputs=True)
            return design_matrix(outputs, slice(None))

        for inputs in each(inputs_from, range(self.sample.scored, len(self.sample), CHUNK)):
            self.sample.add_inputs(inputs)

    def end_epoch(self, slots: Array | slice, rows: int, longest_epoch: float) -> bool:
        """`slots` have changed in the epoch, and the log has so many `rows`. Returns whether recordings are stale."""
        stride = self.spare_stride()
        self.score_sample()
        if self.members.core and len(self.sample) and rows >= self.progress["next_means"]:
            self.progress["next_means"] = self.schedule.next_means(rows)
            estimate_means(self.members.core, self.sample)
            centre_terms(self.members.core, self.sample)
        if not self.fresh:
            self.snapshot.renew(slots)
        self.sample.start_epoch()
        is_full = len(self.sample) == self.sample.capacity  # it fills early if the click rate rises
        if rows < self.progress["next_fit"] and not is_full:
            return self.spare_stride() != stride
        if len(self.sample):
            self.refit(rows)
        self.progress["next_fit"] = self.schedule.next_fit(rows)
        epochs_until_then = math.ceil((self.progress["next_fit"] - rows) / longest_epoch)
        self.sample.thin(1 + epochs_until_then * longest_epoch / self.sample.seen)
        return True

    def training_rows(self) -> TrainingRows:
        """The sample, with each class's weights scaled to add up to its effective number of rows."""
        facts = self.sample.facts
        weights = facts["weight"] / facts["rate"]
        clicks, others = weights * facts["label"], weights * (1 - facts["label"])
        click_scale, other_scale = effective_scale(clicks), effective_scale(others)
        clicks *= click_scale
        others *= other_scale

        last = facts["position"][-1]
        added_rows = RECENT_CLICKS * last / (clicks.sum() + 1)  # those in which so many clicks come
        recency = ((facts["position"] + added_rows) / (last + added_rows)) ** RECENCY
        sampling = math.log(click_scale / other_scale)
        offsets = self.features.prior.current() + facts["level"] + sampling
        offsets, clicks, others, recency = np.array([offsets, clicks, others, recency], np.float32)
        return TrainingRows(self.sample.inputs, offsets, clicks, others, recency, sampling)

    def refit(self, seen: int) -> None:
        """Fit the head to the sample, with the searches that are due after so many rows."""
        self.head.passing.forget_faded(self.clock.elapsed)
        core, progress, rows = self.members.core, self.progress, self.training_rows()
        is_searching = seen >= progress["next_search"]
        if is_searching:
            progress["next_search"] = self.schedule.next_search(seen)
            if core:
                estimate_variances(core, self.sample)
            if seen >= progress["next_passing_search"]:
                progress["next_passing_search"] = self.schedule.next_passing_search(seen)
                self.choose_passing_parts(rows)

        start = HeadFit(self.head.coefficients, self.precisions, progress["dispersion"])
        rows, fit = fit_with_ages(self.head, rows, start, self.sample.facts["age"])
        self.head.coefficients = fit.coefficients
        written = np.empty(0, np.uint32)
        if core and is_searching:
            rows, fit, written = self.search(rows, fit, seen)
        if self.schedule.is_long(seen):
            self.spare.judge(rows, fit)
        self.precisions = fit.precisions
        progress["dispersion"] = fit.dispersion
        if not self.fresh:
            self.snapshot.follow_fields()
            self.snapshot.renew(written)

    def choose_passing_parts(self, rows: TrainingRows) -> None:
        """They are of use only where a row can be young: it has a time, or the user has stated a horizon."""
        features, facts, passing = self.features, self.sample.facts, self.head.passing
        timed = np.flatnonzero(facts["learned_at"] > 0)
        can_be_young = features.schema.time is not None or features.options.horizon is not None
        if not (can_be_young and len(timed) and np.ptp(facts["learned_at"][timed]) > 0):
            passing.replace([])
            return
        logits = (facts["live_logit"][timed] + rows.sampling).astype(np.float32)
        fixed = enumerate(features.fields[: min(features.fixed - 1, MAX_PASSING_FIELDS)], 1)
        fields = [0, *(at for at, field in fixed if not (field.parts or field.real_valued))]
        slots = dict(zip(fields, self.sample.slots(features, np.array(fields), timed), strict=True))
        timed_rows = rows._replace(x=rows.x[:, :0]).take(timed)
        search = PassingSearch(slots, timed_rows, logits, facts["learned_at"][timed])
        passing.replace(search.select(passing.parts.values()))
        self.set_forgetting()

    def set_forgetting(self) -> None:
        """Cap the precision of the lasting weights in each field that has a slow passing part.

        They can then follow the field's drift, which the other fields' weights would otherwise take up. The cap rises
        as the sample thins, so that a log with more rows in the same time forgets no sooner.
        """
        core = self.members.core
        if not core:
            return
        forgetting = np.zeros(len(core.drift))
        ratio = DRIFT_RATIO / self.sample.tally["click_rate"][0]
        for part in self.head.passing.parts.values():
            if part.field and 1 / part.rate > SLOW * self.clock.elapsed:
                forgetting[part.field] = max(forgetting[part.field], part.variance / ratio)
        core.drift["forgetting"] = forgetting

    def search(self, rows: TrainingRows, fit: HeadFit, seen: int) -> tuple[TrainingRows, HeadFit, Array]:
        """Revise the crosses and the trees. Returns what `revise_crosses` does."""
        boosting, slots = self.head.boosting, np.empty(0, np.uint32)
        if boosting:
            boosting.judge(rows, fit, self.sample)
        if self.members.options.most_crosses:
            rows, fit, slots = revise_crosses(self.head, self.sample, rows, fit, seen)
            self.head.coefficients = fit.coefficients
        if boosting:
            boosting.refit(rows, fit, self.sample)
        return rows, fit, slots

    def arrays(self) -> dict[str, Array]:
        found = [(*parts, *[-1] * (MAX_PARTS - len(parts)), seed) for parts, seed in self.features.found]
        own = {
            "crosses": np.array(found, np.int64).ravel(),
            "precisions": self.precisions,
            "state": as_numbers(self.state).ravel(),
        }
        return own | prefixed("trees.", self.head.boosting.arrays() if self.head.boosting else {})

    def state_arrays(self) -> dict[str, Array]:
        """What only training needs, and `restore` can do without."""
        arrays = prefixed("sample.", self.sample.arrays()) | prefixed("snapshot.", self.snapshot.arrays())
        return arrays | {"clock_block": self.clock.block}

    def restore_crosses(self, saved: Array) -> None:
        """This comes before the learners are restored, since it gives them their fields."""
        features = self.features
        table = saved.reshape(-1, MAX_PARTS + 1).tolist()
        found = [Cross(tuple(part for part in parts if part >= 0), seed) for *parts, seed in table]
        lists = features.fixed - 1 + np.arange(len(features.schema.lists))
        allowed = {*range(len(features.schema.fields)), *lists}
        if not all(len(parts) > 1 and allowed >= set(parts) and sorted(parts) == [*parts] for parts, _ in found):
            raise ValueError("a cross is of fields that it doesn't have")
        features.set_found(found)
        if self.members.core:
            self.members.core.reorder(np.full(len(features.names), -1))

    def restore(self, saved: Mapping[str, Array]) -> None:
        """Without a sample among the arrays, training starts from the learners as they are."""
        head, schema = self.head, self.features.schema
        width = len(head.coefficients)
        head.passing.validate(self.features.fixed)
        self.clock.restore_block(saved.get("clock_block"))
        if saved:
            self.precisions = saved["precisions"].reshape(width).copy()
            as_numbers(self.state)[:] = saved["state"]
        if saved and head.boosting:
            head.boosting.restore(within("trees.", saved), width - len(head.weights) + len(schema.numeric))
        if "sample.tally" in saved:
            self.sample.restore(within("sample.", saved), width, len(schema.lists))
            self.snapshot.restore(within("snapshot.", saved))
        else:
            self.sample.clear_inputs(width)
            self.progress["next_fit"] = 0  # the sampling rates are set when a fit is due
            self.snapshot.restart()


def prefixed(prefix: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    return {prefix + name: array for name, array in arrays.items()}


def within(prefix: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


def effective_scale(weights: Array) -> float:
    """The factor that makes weights add up to Kish's effective number of rows, unless that would raise them."""
    squares = (weights * weights).sum()
    return min(weights.sum() / squares, 1) if squares else 1


def design_matrix(outputs: Outputs, rows: Array | slice) -> Array:
    """Some rows of the regression's matrix."""
    logits = outputs.logits[rows].clip(-LIMIT, LIMIT) - outputs.priors[rows, None]
    return np.hstack([np.ones((len(logits), 1), np.float32), logits, outputs.inputs[rows]])


@kernel
def note_live_scores(sample: Array, places: Array, examples: Examples, live_priors: Array, logits: Array) -> None:
    for r in range(len(places)):
        if places[r] != NOT_DRAWN:
            facts = sample[places[r]]
            facts.learned_at = examples.timing.learned_at[r]
            facts.level = live_priors[r] - examples.prior_logits[r]
            facts.live_logit = logits[r]
