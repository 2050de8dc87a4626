"""A model: its schema, features and learners, and its progressive metrics."""

from onlinectr.batch import Array, Batch
from onlinectr.evaluation.metrics import Scorecard
from onlinectr.features.pipeline import Features
from onlinectr.learners.ensemble import Ensemble, Scores
from onlinectr.notes import Notes
from onlinectr.options.learning import Learning
from onlinectr.options.reading import Layout
from onlinectr.schema import Schema


class Model:
    def __init__(self, layout: Layout, schema: Schema, options: Learning) -> None:
        self.layout = layout
        self.schema = schema
        self.options = options
        self.features = Features(schema, options)
        self.ensemble = Ensemble(options, self.features)
        self.progressive = Scorecard(self.ensemble.names)
        # What a run needs in order to continue where it stopped: typed notes, and arrays. Both are saved by name.
        self.notes: Notes = {}
        self.extras: dict[str, Array] = {}

    @property
    def base_rate(self) -> float:
        """The click rate of the rows learned."""
        return self.progressive.whole.rate

    def learn(self, batch: Batch) -> Scores:
        """Score each row, then learn from it."""
        scores = self.ensemble.learn(self.features.learn(batch))
        self.progressive.add(batch, scores.probabilities, scores.members)
        return scores

    def predict(self, batch: Batch) -> Scores:
        return self.ensemble.predict(self.features.apply(batch))

    def arrays(self) -> dict[str, Array]:
        """All that learning changes, as live arrays."""
        parts = {"features": self.features.arrays(), "learners": self.ensemble.arrays()}
        parts["progressive"] = self.progressive.arrays()
        return {f"{part}.{name}": array for part, arrays in parts.items() for name, array in arrays.items()}
