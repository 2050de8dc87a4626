"""What a model says of some rows."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future

import numpy as np

from onlinectr.batch import Array


class Scores:
    """Another thread may still be filling the arrays. Reading one then waits until they are `filled`."""

    def __init__(self, probabilities: Array, members: Array, variance: Array) -> None:
        self.arrays = probabilities, members, variance
        self.filled: Future[None] | None = None

    @classmethod
    def concatenated(cls, parts: Sequence["Scores"]) -> "Scores":
        return parts[0] if len(parts) == 1 else cls(*(np.concatenate(own, -1) for own in zip(*parts, strict=True)))

    def __iter__(self) -> Iterator[Array]:
        if self.filled:
            self.filled.result()
        return iter(self.arrays)

    @property
    def probabilities(self) -> Array:
        """float32 [rows], strictly between 0 and 1."""
        probabilities, _, _ = self
        return probabilities

    @property
    def members(self) -> Array:
        """float32 [len(Ensemble.names), rows]: each learner's own, or the model's if it is the only one.

        It is NaN where a learner that runs on a sample has left a row out.
        """
        _, members, _ = self
        return members

    @property
    def variance(self) -> Array:
        """float32 [rows]: the variance of the logit."""
        _, _, variance = self
        return variance
