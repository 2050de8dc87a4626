"""The head's coefficients that depend on a row's age.

In a field that has a passing part, a weight that was learned a minute ago deserves more trust than one that is a week
old. And "never seen" means "brand new" a minute after a checkpoint, but "of any age" a week later. So such a field's
term and novelty each get a second coefficient, which counts by the row's freshness (`linear/counting.py`).
"""

import numpy as np

from onlinectr.batch import Array
from onlinectr.model.learners.head import regression
from onlinectr.model.learners.head.head import Head
from onlinectr.model.learners.head.regression import HeadFit, TrainingRows
from onlinectr.model.learners.linear.counting import INPUT_NAMES, INPUTS

FRESH_AGE = 0.02  # as a share of the log: at this age a row's freshness is one half
AGED_INPUTS = {"fresh_term": "term", "fresh_novelty": "novelty"}  # by the name of their second coefficient


def fit_with_freshness(head: Head, rows: TrainingRows, start: HeadFit, ages: Array) -> tuple[TrainingRows, HeadFit]:
    """Fit both kinds of coefficient together, and set the second ones.

    Returns the rows with those coefficients' effect among their offsets, and the fit of the others.
    """
    members, kinds = head.members, head.input_kinds()
    core, clock, groups = members.core, members.features.clock, members.groups()
    drifting = {groups[part.field]: part.field for part in head.passing.parts.values() if part.field}
    for name in AGED_INPUTS if core else ():
        core.drift[name] *= np.isin(groups, list(drifting))  # type: ignore[union-attr]
    if not (core and clock and drifting) or members.options.fresh:
        return rows, regression.fit(rows, start, head.centre, kinds)

    core.fresh_age[0] = max(FRESH_AGE * clock.elapsed, 1)
    aged = [(group, name, INPUT_NAMES.index(AGED_INPUTS[name])) for group in sorted(drifting) for name in AGED_INPUTS]
    columns = [head.first_column(group) + kind for group, _, kind in aged]
    aged_x = rows.x[:, columns] * core.freshness(ages).astype(np.float32)[:, None]
    joint_start = start._replace(
        coefficients=np.append(start.coefficients, [core.drift[name][drifting[group]] for group, name, _ in aged]),
        precisions=np.append(start.precisions, np.full(len(aged), regression.PRECISION)),
    )
    joint_kinds = np.append(kinds, [INPUTS + kind for _, _, kind in aged])
    joint = regression.fit(rows._replace(x=np.hstack([rows.x, aged_x])), joint_start, head.centre, joint_kinds)

    width = rows.x.shape[1]
    for (group, name, _), coefficient in zip(aged, joint.coefficients[width:], strict=True):
        core.drift[name][1:][groups[1:] == group] = coefficient
    assert joint.covariance is not None
    rest = HeadFit(
        joint.coefficients[:width], joint.precisions[:width], joint.dispersion, joint.covariance[:width, :width]
    )
    return rows._replace(offsets=rows._replace(x=aged_x).logits(joint.coefficients[width:])), rest
