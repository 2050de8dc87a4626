"""The learners that the options ask for as one model: one alone, or any number under a head."""

import numpy as np

from onlinectr.batch import Array, Batch
from onlinectr.model.features.examples import Examples
from onlinectr.model.features.pipeline import Features
from onlinectr.model.learners.head.head import Head
from onlinectr.model.learners.head.trainer import Trainer
from onlinectr.model.learners.maths import sigmoid
from onlinectr.model.learners.members import SPARE, Members, Outputs
from onlinectr.model.scores import Scores
from onlinectr.native.bytes import scratch
from onlinectr.native.jit import inline, kernel
from onlinectr.native.replay import Run, call
from onlinectr.native.vectors import LANES, Vector, load, store, where
from onlinectr.options.learning import Learning


class Ensemble:
    def __init__(self, options: Learning, features: Features) -> None:
        self.members = Members(options, features)
        self.names = self.members.names
        self.head = Head(self.members) if options.mixed else None
        self.trainer = Trainer(self.head) if self.head else None
        self.boosted = bool(self.head and self.head.boosting)
        self.repeating = False  # whether the rows have been learned before, and so can't train the head

    def learn(self, batch: Batch, examples: Examples, run: Run, later: Run) -> Scores:
        """Score each row, then learn from it. `later` takes the calls that the next rows' core needn't wait for."""
        if self.members.core:
            self.members.core.counting = not self.repeating
        if self.trainer and not self.repeating:
            outputs, logits = self.trainer.learn(batch, examples, run, later)
        else:
            outputs, logits = self.lasting_logits(examples, run, later, learn=True)
        return self.scores(examples, outputs, logits, examples.weights, later)

    def strides(self) -> dict[str, int]:
        """For a learner that `learn` runs on a sample, how many rows each stands for."""
        stride = self.trainer.spare_stride() if self.trainer and not self.repeating else 1
        return {SPARE: stride} if stride > 1 else {}

    def predict(self, examples: Examples, run: Run = call) -> Scores:
        outputs, logits = self.lasting_logits(examples, run, run, learn=False)
        return self.scores(examples, outputs, logits, np.zeros(examples.rows, np.float32), run)

    def lasting_logits(self, examples: Examples, run: Run, later: Run, *, learn: bool) -> tuple[Outputs, Array]:
        """The learners' outputs, and the model's logits without the passing parts."""
        outputs = self.members.score(examples, run, later, learn=learn, inputs=self.boosted)
        return outputs, self.head.lasting_logits(examples, outputs, later) if self.head else outputs.logits.ravel()

    def scores(self, examples: Examples, outputs: Outputs, logits: Array, weights: Array, run: Run) -> Scores:
        """The logits become the probabilities, in place. The passing parts learn each row by its weight."""
        if self.head:
            self.head.passing.add_to(logits, examples, weights, run)
        run(to_probabilities, logits)
        probabilities = logits
        if len(self.names) == 1:
            return Scores(probabilities, probabilities[None], outputs.variance)
        shares, members = self.setting_shares(), np.empty((len(self.names), examples.rows), np.float32)
        for name, own in zip(self.names, members, strict=True):
            run(np.copyto, own, outputs.logits[:, self.members.columns[name]][:, shares[name].argmax()])
        run(to_probabilities, members.ravel())
        return Scores(probabilities, members, outputs.variance)

    def setting_shares(self) -> dict[str, Array]:
        """For each learner, the share of each of its settings. What they leave of 1 goes to the prior logit."""
        shares = self.head.weights[1:] if self.head else np.ones(1, np.float32)
        return {name: shares[columns] for name, columns in self.members.columns.items()}

    def intercept(self) -> float:
        return self.head.intercept if self.head else 0.0

    def shares(self) -> dict[str, float]:
        """A learner that is the only one stands for the whole model."""
        shares = self.setting_shares()
        return {name: float(shares[name].sum()) if len(self.names) > 1 else 1.0 for name in self.names}

    def arrays(self) -> dict[str, Array]:
        """The live state that predictions depend on."""
        head = {f"head.{name}": array for name, array in self.head.arrays().items()} if self.head else {}
        return self.members.arrays() | head


@inline
def probability(logit: Vector) -> Vector:
    """NaN stays NaN."""
    return where(abs(logit) > -1, sigmoid(logit), logit)


@kernel
def to_probabilities(logits: Array) -> None:
    """The sigmoid, in place. The last few also go through a whole vector, since scalar code would round differently."""
    whole, rest = len(logits) // LANES * LANES, scratch(LANES, np.float32)
    for at in range(0, whole, LANES):
        store(logits, at, probability(load(logits, at)))
    for j in range(LANES):
        rest[j] = logits[whole + j] if whole + j < len(logits) else 0
    store(rest, 0, probability(load(rest, 0)))
    for at in range(whole, len(logits)):
        logits[at] = rest[at - whole]
