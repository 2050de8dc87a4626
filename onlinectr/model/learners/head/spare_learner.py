"""The default model's FTRL, which takes a third of the learners' time, and in most long logs adds little.

While it saves too little of the loss to be worth that time, it is spare: it has no share, and learns from only a sample
of the rows. Each refit of the head judges it again.
"""

import numpy as np

from onlinectr.model.learners.head.crossing import constrained
from onlinectr.model.learners.head.head import Head
from onlinectr.model.learners.head.regression import HeadFit, TrainingRows
from onlinectr.model.learners.members import LEARNERS, SPARE

MIN_SHARE = 1e-3  # of the loss, which it must save: five times what a cross must
STRIDE = 16  # it then takes one row in so many


class SpareLearner:
    def __init__(self, head: Head) -> None:
        self.head = head
        members, options = head.members, head.members.options
        _, own_options = LEARNERS[SPARE]
        is_asked_for = options.learner or options.stated().keys() & set(own_options)
        self.may_be_spare = not (is_asked_for or options.fresh)  # a fresh head is trained on the live learners
        self.columns = 1 + np.arange(members.width)[members.columns.get(SPARE, slice(0))]  # among the coefficients

    def has_no_share(self) -> bool:
        return self.may_be_spare and not self.head.weights[self.columns].any()

    def judge(self, rows: TrainingRows, fit: HeadFit) -> None:
        """Give its share to the rest of the head, unless that costs too much."""
        if not self.may_be_spare:
            return
        assert fit.covariance is not None
        constraints = np.eye(len(fit.coefficients))[self.columns]
        rise, coefficients, _ = constrained(fit.coefficients, fit.covariance, constraints)
        if rise * fit.dispersion <= MIN_SHARE * rows.loss(rows.logits(fit.coefficients)):
            coefficients[self.columns] = 0
            self.head.coefficients = coefficients
