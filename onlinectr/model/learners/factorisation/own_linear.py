"""fm, ffm and deepfm each on a linear model of its own, as some migrated models have them.

That is AdPredictor, with one more feature for each column: how often its value has been seen, binned by doublings.
"""

from typing import Self

import numpy as np

from onlinectr.batch import Array
from onlinectr.logs.hashing import hash_of
from onlinectr.model.features.examples import Examples, padded, row
from onlinectr.model.features.pipeline import Features
from onlinectr.model.learners.contract import Prediction, copy_arrays
from onlinectr.model.learners.factorisation.factorised import Factorised
from onlinectr.model.learners.linear.counting import CountingAdPredictor
from onlinectr.native.jit import kernel
from onlinectr.native.replay import Run, call
from onlinectr.native.vectors import LANES

MAX_COUNT = 31  # from here on the feature is 0


class WithOwnLinear:
    settings = 1

    def __init__(self, factorised: Factorised, features: Features) -> None:
        names = [f"{field.name}#novelty" for field in features.schema.fields]
        self.factorised, self.fixed = factorised, features.fixed
        self.linear = CountingAdPredictor(features.options, features)
        self.names = [*features.names[: self.fixed], *names, *features.names[self.fixed : 1 + features.stated]]
        self.linear.params = self.linear.params[-1:].repeat(len(self.names))
        self.linear.drift = self.linear.drift[-1:].repeat(len(self.names))
        self.linear.centres = np.zeros(len(self.names), np.float32)
        self.counts = np.zeros((features.slots, 1), np.uint8)
        bins = [(count + 1).bit_length() for count in range(MAX_COUNT)]
        slots = [[hash_of(name, bin) % (features.slots - 2) for bin in bins] + [features.slots - 1] for name in names]
        self.slots = np.array(slots, np.uint32).reshape(-1, MAX_COUNT + 1)

    def inherit(self, old: Self) -> None:
        copy_arrays(self, old, "linear.params", "linear.drift", "linear.centres")
        known = dict(zip(old.names, old.linear.params, strict=True))
        self.linear.params[:] = [known.get(*one) for one in zip(self.names, self.linear.params, strict=True)]

    def learn(self, examples: Examples, run: Run = call) -> Prediction:
        room = padded(examples.longest + len(self.slots))
        starts = np.arange(examples.rows) * room
        slots, values, fields = (np.zeros(examples.rows * room, kind) for kind in (np.uint32, np.float32, np.uint16))
        longer = examples._replace(
            starts=starts, sizes=np.empty_like(starts), slots=slots, values=values, fields=fields, step=1, longest=room
        )
        run(add_novelty, self.counts.ravel(), self.slots, self.fixed, self.factorised.stated(examples, run), longer)
        linear = self.linear.learn(longer, run)
        logits = self.factorised.learn(examples._replace(prior_logits=linear.logits[:, 0]), run).logits
        return Prediction(logits, linear.variance)

    def predict(self, examples: Examples, run: Run = call) -> Prediction:
        return self.learn(examples.frozen(), run)

    def arrays(self) -> dict[str, Array]:
        linear = {f"linear.{name}": array for name, array in self.linear.arrays().items()}
        return self.factorised.arrays() | linear | {"counts": self.counts}


@kernel
def add_novelty(counts: Array, bins: Array, fixed: int, examples: Examples, longer: Examples) -> None:
    """The new features go after the fixed ones. Each row is then counted, unless its weight is 0."""
    for r in range(len(examples.sizes)):
        longer.sizes[r] = examples.sizes[r] + len(bins)
        slots, values, fields = row(examples, r)
        new_slots, new_values, new_fields = row(longer, r)
        for i in range(len(new_slots) // LANES * LANES, -(-len(new_slots) // LANES) * LANES):
            longer.slots[longer.starts[r] + i], longer.values[longer.starts[r] + i] = len(counts) - 1, 0
        for i in range(len(slots)):
            shift = len(bins) * (i >= fixed)
            new_slots[i + shift], new_values[i + shift], new_fields[i + shift] = slots[i], values[i], fields[i] + shift
        for i in range(len(bins)):
            at, count = fixed + i, min(counts[slots[i + 1]], MAX_COUNT)
            new_slots[at], new_values[at], new_fields[at] = bins[i, count], count < MAX_COUNT, at
            if count < MAX_COUNT and examples.weights[r] > 0:
                counts[slots[i + 1]] += 1
