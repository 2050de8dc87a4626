"""A model: its schema, features and learners, and its progressive metrics."""

from collections.abc import Iterable

from onlinectr.batch import Array, Batch
from onlinectr.columns.masking import masked
from onlinectr.errors import UsageError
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
        scores = self.ensemble.learn(self.features.learn(masked(batch, self.schema)))
        self.progressive.add(batch, scores.probabilities, scores.members)
        return scores

    def predict(self, batch: Batch) -> Scores:
        return self.ensemble.predict(self.features.apply(masked(batch, self.schema)))

    def drop(self, columns: Iterable[str]) -> None:
        """Ignore these columns from now on, and keep all else that has been learned."""
        rest, learned = Model(self.layout, self.schema.ignoring(columns), self.options), self.arrays()
        if not rest.schema.features:
            raise UsageError("the model would have no column left to learn from")
        for name, array in rest.arrays().items():
            if name in learned and learned[name].shape == array.shape:
                array[...] = learned[name]
        self.schema, self.features, self.ensemble = rest.schema, rest.features, rest.ensemble

    def arrays(self) -> dict[str, Array]:
        """All that learning changes, as live arrays."""
        parts = {"features": self.features.arrays(), "learners": self.ensemble.arrays()}
        parts["progressive"] = self.progressive.arrays()
        return {f"{part}.{name}": array for part, arrays in parts.items() for name, array in arrays.items()}
