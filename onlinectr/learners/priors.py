"""Learning each field's prior variance for AdPredictor, by AdaGrad on its logarithm.

For a feature with belief N(m, r) under prior precision lambda, the log-likelihood of a row changes with -ln lambda by
lambda r (g x m + (g^2 - h) x^2 r / 2). The fields also take a step together, so that a log with little to learn is
recognised from all its columns at once.
"""

import math
from typing import NamedTuple

import numpy as np

from onlinectr.batch import Array
from onlinectr.learners.pace import due
from onlinectr.native.jit import inline

OWN_RATE, SHARED_RATE, DAMPING = 0.7, 0.4, 0.05
LOOSEST, TIGHTEST = 0.3, 1e5  # precisions


class Priors(NamedTuple):
    """Rows follow a row's features: the bias, whose prior is fixed; each fixed field; then the items of all lists."""

    precisions: Array  # float32 [fields and padding, settings]
    gradients: Array  # likewise: since the last step, still to be multiplied by lambda
    squares: Array  # float64 [fixed fields + 1, settings]: AdaGrad's sums. The first is the shared step's.
    rows: Array  # int64 [1]
    adapt: bool


@inline
def adagrad(squares: Array, field: int, setting: int, gradient: float) -> float:
    squares[field, setting] += gradient * gradient
    return gradient / math.sqrt(DAMPING + squares[field, setting])


@inline
def revise(priors: Priors) -> None:
    """Count a row, and step if it is time."""
    precisions, gradients, squares, rows, adapt = priors
    rows[0] += 1
    if not (adapt and due(rows[0])):
        return
    lists = len(squares) - 1
    for k in range(precisions.shape[1]):
        shared = 0.0
        for i in range(1, len(precisions)):
            gradient = gradients[i, k] * precisions[i, k]
            shared += gradient
            gradients[i, k] = 0
            gradients[min(i, lists), k] += gradient
        step = SHARED_RATE * adagrad(squares, 0, k, shared)
        for i in range(1, len(precisions)):
            if i > lists:
                precisions[i, k] = precisions[lists, k]
            else:
                factor = math.exp(-step - OWN_RATE * adagrad(squares, i, k, np.float64(gradients[i, k])))
                precisions[i, k] = max(LOOSEST, min(precisions[i, k] * factor, TIGHTEST))
            gradients[i, k] = 0
        gradients[0, k] = 0
