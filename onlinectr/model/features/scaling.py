"""`--numeric-as scaled`: a number's signed log1p, standardised by the mean and variance of the rows before it."""

import math
from typing import TYPE_CHECKING

import numpy as np

from onlinectr.batch import Array, Batch
from onlinectr.errors import UsageError
from onlinectr.logs.hashing import seed_of
from onlinectr.model.features.examples import Examples
from onlinectr.model.features.transform import Draft, Entry, ModelField, Transform
from onlinectr.native.jit import kernel
from onlinectr.native.replay import Run

if TYPE_CHECKING:
    from onlinectr.model.graph.graph_features import GraphFeatures

CLIP = 4.0  # standard deviations: one outlier must not swamp a row


class Scaled(Transform):
    def prepare(self) -> list[ModelField]:
        columns = self.schema.numeric if self.options.numeric_as == "scaled" else ()
        if self.options.numeric_as == "scaled" and not columns:
            raise UsageError("--numeric-as scaled needs a numeric column, and none was found; name one with --numeric")
        fields = [self.field(column, "scaled")._replace(real_valued=True) for column in columns]
        self.seeds = np.array([seed_of(field.name) for field in fields], np.uint32)
        self.moments = np.zeros((len(fields), 3))  # Welford's: total weight, mean, sum of squared deviations
        return fields

    def hashes(self, batch: Batch, weights: Array) -> Array:
        return np.broadcast_to(self.seeds, (len(batch), len(self.seeds)))

    def write(self, draft: Draft, run: Run) -> None:
        run(standardise, self.moments, draft.weights, draft.examples, 1 + len(self.earlier))

    def arrays(self) -> dict[str, Array]:
        return {"moments": self.moments}

    def export(self, i: int) -> Entry:
        weight, mean, squares = self.moments[i]
        return super().export(i) | {"mean": mean, "scale": np.sqrt(weight / squares) if squares > 0 else 0.0}

    def add_to_graph(self, features: "GraphFeatures") -> None:
        entries = [self.export(i) for i in range(len(self.fields))]
        means = [[entry["mean"]] for entry in entries]
        scales = [[entry["scale"]] for entry in entries]
        numbers = features.inputs.numbers
        logarithms = numbers.op("Sign") * (abs(numbers) + 1).op("Log")
        values = ((logarithms - means) * scales).where(~numbers.isnan(), 0).clip(-CLIP, CLIP)
        hashes = features.graph.tensor(self.seeds[:, None], np.int64).broadcast_to(features.inputs.row_shape)
        features.add(len(self.fields), hashes, values.astype(np.float32))


@kernel
def standardise(moments: Array, weights: Array, examples: Examples, first: int) -> None:
    """Write each row's values from field `first` on, then update the moments. A missing number is 0."""
    numbers, values, starts = examples.numbers, examples.values, examples.starts
    for r in range(len(numbers)):
        for i in range(len(moments)):
            x = math.copysign(math.log1p(abs(numbers[r, i])), numbers[r, i])
            total, mean, squares = moments[i, 0], moments[i, 1], moments[i, 2]
            z = (x - mean) * math.sqrt(total / squares) if squares > 0 and not math.isnan(x) else 0.0
            values[np.uint64(starts[r] + first + i)] = max(-CLIP, min(z, CLIP))
            if weights[r] > 0 and not math.isnan(x):
                share = weights[r] / (total + weights[r])
                moments[i, 0] += weights[r]
                moments[i, 1] += share * (x - mean)
                moments[i, 2] += total * share * (x - mean) * (x - mean)
