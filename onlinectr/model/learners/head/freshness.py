"""The head's coefficients that depend on a row's age.

In a field that has a passing part, a weight that was learned a minute ago deserves more trust than one that is a week
old. And "never seen" means "brand new" a minute after a checkpoint, but "of any age" a week later. So such a field's
term and novelty each get a second coefficient, which counts by the row's freshness (`linear/counting.py`).
"""

from typing import NamedTuple

import numpy as np

from onlinectr.batch import Array
from onlinectr.model.learners.head import regression
from onlinectr.model.learners.head.head import Head
from onlinectr.model.learners.head.regression import HeadFit, TrainingRows
from onlinectr.model.learners.linear.counting import INPUT_NAMES, INPUTS

FRESH_AGE = 0.02  # as a share of the log: at this age a row's freshness is one half
AGED_INPUTS = {"fresh_term": "term", "fresh_novelty": "novelty"}  # by the name of their second coefficient


class AgedInput(NamedTuple):
    name: str  # of its second coefficient
    fields: Array  # that share the coefficient
    column: int  # of the input, in the regression
    kind: int  # of the second coefficient


def aged_inputs(head: Head) -> list[AgedInput]:
    members, groups = head.members, head.members.groups()
    if not members.core or members.options.fresh:
        return []
    aged = []
    for group in sorted({groups[part.field] for part in head.passing.parts.values() if part.field}):
        fields = 1 + np.flatnonzero(groups[1:] == group)
        for name, input_name in AGED_INPUTS.items():
            kind = INPUT_NAMES.index(input_name)
            aged.append(AgedInput(name, fields, head.first_column(group) + kind, INPUTS + kind))
    return aged


def fit_with_ages(head: Head, rows: TrainingRows, start: HeadFit, ages: Array) -> tuple[TrainingRows, HeadFit]:
    """Fit all the coefficients together, and set the second ones.

    Returns the rows with the second coefficients' effects among their offsets, and the fit of the others.
    """
    core, clock, aged = head.members.core, head.members.features.clock, aged_inputs(head)
    if not (core and clock and aged):
        set_second_coefficients(head, [], np.empty(0))
        return rows, regression.fit(rows, start, head.centre, head.input_kinds())

    core.fresh_age[0] = max(FRESH_AGE * clock.elapsed, 1)
    freshness = core.freshness(ages).astype(np.float32)
    extra = rows._replace(x=rows.x[:, [one.column for one in aged]] * freshness[:, None])
    joint_start = start._replace(
        coefficients=np.append(start.coefficients, [core.drift[one.name][one.fields[0]] for one in aged]),
        precisions=np.append(start.precisions, np.full(len(aged), regression.PRECISION)),
    )
    kinds = np.append(head.input_kinds(), [one.kind for one in aged])
    joint = regression.fit(rows._replace(x=np.hstack([rows.x, extra.x])), joint_start, head.centre, kinds)

    width = rows.x.shape[1]
    set_second_coefficients(head, aged, joint.coefficients[width:])
    assert joint.covariance is not None
    covariance = joint.covariance[:width, :width]
    others = HeadFit(joint.coefficients[:width], joint.precisions[:width], joint.dispersion, covariance)
    return rows._replace(offsets=extra.logits(joint.coefficients[width:])), others


def set_second_coefficients(head: Head, aged: list[AgedInput], coefficients: Array) -> None:
    """Those of the other fields become 0."""
    if core := head.members.core:
        drift = core.drift.copy()
        drift[list(AGED_INPUTS)] = 0
        for one, coefficient in zip(aged, coefficients, strict=True):
            drift[one.name][one.fields] = coefficient
        core.drift[:] = drift
