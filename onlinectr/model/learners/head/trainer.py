"""Training the head the way that it will be used: on rows that the learners have not yet seen.

While an epoch lasts, some of its rows are sampled. At its end the snapshot scores them, and is renewed. Now and then
the head is refitted to the sample, and crosses are added and dropped.
"""

import math
from collections.abc import Mapping

import numpy as np

from onlinectr.batch import Array, Batch
from onlinectr.model.features.crosses import MAX_PARTS, Cross
from onlinectr.model.features.examples import Examples
from onlinectr.model.learners.head import regression
from onlinectr.model.learners.head.crossing import revise_crosses
from onlinectr.model.learners.head.forecast import forecast
from onlinectr.model.learners.head.head import Head
from onlinectr.model.learners.head.regression import Fit, Rows
from onlinectr.model.learners.head.sample import EPOCH, EPOCH_START, LABEL, POSITION, RATE, SEEN, WEIGHT, Sample
from onlinectr.model.learners.head.search import block_ends
from onlinectr.model.learners.head.snapshot import Snapshot
from onlinectr.model.learners.linear.counting import INPUTS
from onlinectr.model.learners.maths import LIMIT
from onlinectr.model.learners.members import Outputs
from onlinectr.native.replay import Run, call

CHUNK = 4096  # rows that the snapshot scores at a time
RECENT_CLICKS = 100  # over this many, rows count about equally
SHARE_PRECISION = 1.0
FIRST_SEARCH = 500  # rows
USUAL_FIELDS = 24
FORECAST_GROWTH, FIRST_FORECAST = 1.1, 2**10
DISPERSION, NEXT_FIT, NEXT_SEARCH, NEXT_FORECAST = range(4)


def fit_growth(rows: float, cost: float) -> float:
    """By what factor the log grows between fits. A full sample takes longest to fit, and changes least."""
    if rows < 2**10:
        return 2
    return 1.1 if rows * cost < 2**16 else min(1.4 if rows * cost < 2**20 else 2, 1 + 2**23 / rows)


def search_growth(rows: float, cost: float) -> float:
    return 1.3 if rows * cost < 2**16 else min(1.9 if rows * cost < 2**20 else 3.9, 1 + 2**25 / rows)


class Trainer:
    def __init__(self, head: Head) -> None:
        self.head, self.members, self.features = head, head.members, head.members.features
        self.fresh = self.members.options.fresh
        self.cost = max(self.features.stated / USUAL_FIELDS, 1) ** 2  # of a row to a fit or a search, against the usual
        self.snapshot, self.sample = Snapshot(self.members), Sample(self.features.schema, len(head.coefficients))
        self.precisions = np.full(len(head.coefficients), regression.PRECISION)
        self.precisions[: len(head.weights)] = SHARE_PRECISION
        self.state = np.array([1.0, 0, FIRST_SEARCH, FIRST_FORECAST])
        self.forecast = np.zeros(1)  # the part of the head's intercept that `forecast.py` gave

    def learn(self, batch: Batch, examples: Examples, run: Run, inputs: bool) -> Outputs:
        """Let the learners learn the rows, and sample them."""
        drawn = self.sample.add(batch, run)
        if not self.fresh:
            self.snapshot.members  # noqa: B018
            return self.members.score(examples, run, learn=True, inputs=inputs)
        outputs = self.members.score(examples, run, learn=True, inputs=True)
        run(self.add_fresh_inputs, examples, outputs, drawn)
        return outputs

    def add_fresh_inputs(self, examples: Examples, outputs: Outputs, drawn: Array) -> None:
        if self.sample.done < len(self.sample):  # so that the call can be repeated after an interrupt
            self.sample.add_inputs(design(examples, outputs, drawn))

    def score_sample(self) -> None:
        """Give the epoch's sampled rows their inputs from the snapshot."""
        for start in range(self.sample.done, len(self.sample), CHUNK):
            examples = self.features.apply(self.sample.batch(slice(start, start + CHUNK)))
            examples.prior_logits[:] = self.snapshot.prior_logit
            outputs = self.snapshot.members.score(examples, call, learn=False, inputs=True)
            self.sample.add_inputs(design(examples, outputs, slice(None)))

    def end_epoch(self, slots: Array | slice, rows: int, coming: float) -> bool:
        """Returns whether the head was refitted.

        `slots` have changed in the epoch. The log has had so many rows, and the next epoch may add `coming`.
        """
        self.score_sample()
        if not self.fresh:
            self.snapshot.renew(slots)
            self.head.level.end_epoch()
        seen = self.sample.tally[EPOCH_START] = self.sample.tally[SEEN]
        due = rows >= self.state[NEXT_FIT] or len(self.sample) == len(self.sample.facts)  # full early, as clicks rose
        if due and len(self.sample):
            self.refit(rows)
        if rows >= (FIRST_FORECAST if due else self.state[NEXT_FORECAST]) and len(self.sample):
            self.move_intercept()
            self.state[NEXT_FORECAST] = rows * FORECAST_GROWTH
        if not due:
            return False
        self.state[NEXT_FIT] = rows * fit_growth(rows, self.cost)
        self.sample.thin(1 + math.ceil((self.state[NEXT_FIT] - rows) / coming) * coming / seen)
        return True

    def rows(self) -> Rows:
        """The sample, with each class's weights scaled to the number of rows that they are worth."""
        sample = self.sample
        weights = sample[WEIGHT] / sample[RATE]
        classes = [weights * sample[LABEL], weights * (1 - sample[LABEL])]
        sums = [(own.sum(), (own * own).sum()) for own in classes]
        scales = [min(total / squares, 1) if squares else 1 for total, squares in sums]
        floor = RECENT_CLICKS * sample[POSITION][-1] / (sums[0][0] * scales[0] + 1)
        recency = np.sqrt((sample[POSITION] + floor) / (sample[POSITION][-1] + floor)).astype(np.float32)
        clicks, others = ((own * scale).astype(np.float32) for own, scale in zip(classes, scales, strict=True))
        offset = self.features.prior.current() + np.log(scales[0] / scales[1])
        return Rows(sample.inputs, offset, clicks, others, recency)

    def refit(self, seen: int) -> None:
        rows, before = self.rows(), self.head.coefficients
        fit = regression.fit(rows, Fit(before, self.precisions, self.state[DISPERSION]), self.head.centre, INPUTS)
        latest = rows.take(slice(-1024, None))
        old, new = latest.logits(before), latest.logits(fit.coefficients)
        curvatures = latest.residuals(new)[1]  # rows that the head is sure of, such as a bot's, don't move the level
        self.head.level.hand_over((curvatures * (new - old)).sum() / (curvatures.sum() + 1e-30))
        self.head.coefficients, self.forecast[0] = fit.coefficients, 0
        if self.members.core and seen >= self.state[NEXT_SEARCH]:
            self.state[NEXT_SEARCH] = seen * search_growth(seen, self.cost)
            if boosting := self.head.boosting:
                boosting.judge(rows, fit.coefficients, self.sample, fit.dispersion)
            if self.members.options.most_crosses:
                rows, fit = self.search(rows, fit, seen)
            if boosting:
                boosting.refit(rows, fit.coefficients, self.sample, fit.dispersion)
        self.precisions, self.state[DISPERSION] = fit.precisions, fit.dispersion

    def move_intercept(self) -> None:
        rows, ends = self.rows(), block_ends(self.sample[EPOCH])
        change = forecast(*rows.residuals(rows.logits(self.head.coefficients) - self.forecast), ends) - self.forecast[0]
        self.forecast += change
        self.head.weights[0] += change
        self.head.level.hand_over(change)

    def search(self, rows: Rows, fit: Fit, seen: int) -> tuple[Rows, Fit]:
        rows, fit, slots = revise_crosses(self.head, self.sample, rows, fit, seen)
        self.head.coefficients = fit.coefficients
        if stale := None if self.fresh else self.snapshot.members.core:
            stale.reorder(np.full(len(self.features.names), -1))
            self.snapshot.renew(slots)
        return rows, fit

    def arrays(self) -> dict[str, Array]:
        found = [(*parts, *[-1] * (MAX_PARTS - len(parts)), seed) for parts, seed in self.features.found]
        own = {"crosses": np.array(found, np.int64).ravel(), "precisions": self.precisions, "state": self.state}
        own["forecast"] = self.forecast
        if self.head.boosting:
            own |= {f"trees.{name}": array for name, array in self.head.boosting.arrays().items()}
        return own

    def state_arrays(self) -> dict[str, Array]:
        """What only training needs, and `restore` can do without."""
        sample = {f"sample.{name}": array for name, array in self.sample.arrays().items()}
        return sample | {f"snapshot.{name}": array for name, array in self.snapshot.arrays().items()}

    def restore_crosses(self, saved: Array) -> None:
        """This comes before the learners are restored, since it gives them their fields."""
        table, features = saved.reshape(-1, MAX_PARTS + 1).tolist(), self.features
        found = [Cross(tuple(part for part in parts if part >= 0), seed) for *parts, seed in table]
        allowed = {*range(len(features.schema.fields)), *(features.fixed - 1 + np.arange(len(features.schema.lists)))}
        if not all(len(parts) > 1 and allowed >= set(parts) and sorted(parts) == [*parts] for parts, _ in found):
            raise ValueError("a cross is of fields that it doesn't have")
        features.set_found(found)
        if self.members.core:
            self.members.core.reorder(np.full(len(features.names), -1))

    def restore(self, saved: Mapping[str, Array]) -> None:
        """Without a sample among the arrays, training starts from the learners as they are."""
        width = len(self.head.coefficients)
        if saved:
            self.precisions = saved["precisions"].reshape(width).copy()
            self.state[:], self.forecast[:] = saved["state"], saved["forecast"]
        if saved and self.head.boosting:
            columns = width - len(self.head.weights) + len(self.features.schema.numeric)
            self.head.boosting.restore(within("trees.", saved), columns)
        if "sample.tally" in saved:
            self.sample.restore(within("sample.", saved), width, len(self.features.schema.lists))
            self.snapshot.restore(within("snapshot.", saved))
        else:
            self.sample.width = width
            self.state[NEXT_FIT] = 0  # the sampling rates are set when a fit is due
            self.snapshot.restore({"prior_logit": np.atleast_1d(self.features.prior.current())})


def within(prefix: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


def design(examples: Examples, outputs: Outputs, rows: Array | slice) -> Array:
    """Some rows of the regression's matrix."""
    shares = outputs.logits[rows].clip(-LIMIT, LIMIT) - examples.prior_logits[rows, None]
    return np.hstack([np.ones((len(shares), 1), np.float32), shares, outputs.inputs[rows]])
