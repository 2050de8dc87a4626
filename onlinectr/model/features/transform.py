"""The base class of feature transforms, and the first transform, which passes on the encoder's own hashes."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from onlinectr.batch import Array, Batch, cells_of
from onlinectr.errors import UsageError
from onlinectr.logs.columns.keys import ValueKeys
from onlinectr.logs.hashing import seed_of
from onlinectr.model.features.examples import Examples
from onlinectr.native.replay import Run
from onlinectr.options.learning import Learning
from onlinectr.schema import Schema, normalise

if TYPE_CHECKING:
    from onlinectr.model.graph.graph_features import GraphFeatures

Entry = dict[str, Any]  # a JSON object
Describe = Callable[[int, int], str]  # from a feature's row and slot to its value in words


class ModelField(NamedTuple):
    """A source of features. Unless it says otherwise, it gives each row one feature, of value 1."""

    name: str  # seeds its hashes
    title: str  # as `inspect` shows it
    kind: str  # as `export` writes it
    column: str = ""
    parts: tuple[int, ...] = ()  # the earlier fields that it combines
    real_valued: bool = False
    multi_valued: bool = False


class Draft(NamedTuple):
    """Examples that are being written."""

    examples: Examples
    cursors: Array  # int64 [rows]: where in `examples.slots` each row's next feature goes
    batch: Batch
    hashes: Array  # uint32 [rows, fields]: those of all the transforms
    weights: Array


class Transform:
    """Adds fields to each row, through `hashes`, `write` or both. It is dropped if the options give it no fields.

    Both get the weight with which each row updates the transform's state; at 0 the state must not change.
    """

    def __init__(self, schema: Schema, options: Learning, earlier: Sequence[ModelField]) -> None:
        self.schema, self.options, self.earlier = schema, options, tuple(earlier)
        self.mask = 2**options.bits - 1  # a slot is hash & mask
        self.fields = self.prepare()

    def prepare(self) -> list[ModelField]:
        """Check the options, allocate the state and return the new fields."""
        raise NotImplementedError

    def field(self, column: str, kind: str) -> ModelField:
        return ModelField(f"{column}#{kind}", f"{self.schema.title(column)}#{kind}", kind, column)

    def measure(self, batch: Batch, sizes: Array, run: Run) -> None:
        """Add to each row's size the features of its multi-valued fields."""

    def hashes(self, batch: Batch, weights: Array) -> Array | None:
        """uint32 [rows, fields], which the pipeline turns into slots."""
        return None

    def write(self, draft: Draft, run: Run) -> None:
        """Append features to each row, or set the values of those that `hashes` gave."""

    def end_epoch(self, slots: Array | slice) -> None:
        """Take up what was learned during a horizon, at least for these slots."""

    def arrays(self) -> dict[str, Array]:
        """The live state, by tensor name in the model file. Each array has an equal part for each field, in order."""
        return {}

    def rewind(self) -> None:
        """Reset whatever would leak a row's own future into another pass over the same rows."""

    def export(self, i: int) -> Entry:
        """The entry of its i-th field in `export`'s JSON, after the name and the kind."""
        return {"column": self.schema.title(self.fields[i].column), "seed": seed_of(self.fields[i].name)}

    def add_to_graph(self, features: "GraphFeatures") -> None:
        """Add its fields to the ONNX graph of `export`."""
        raise UsageError(f"an ONNX graph can't express {self.fields[0].title}")

    def describer(self, i: int, rows: Batch) -> Describe:
        """For `inspect`: the values of its i-th field in these rows. A field with `parts` is described by those."""
        return lambda row, slot: "-"


class Columns(Transform):
    """Each categorical column's value, each numeric column's bin, and the hour of day."""

    def prepare(self) -> list[ModelField]:
        return [ModelField(field.name, self.title(*field), field.kind, field.column) for field in self.schema.fields]

    def title(self, column: str, kind: str) -> str:
        return self.schema.title(column) + "#bin" * (kind == "bin" and column in self.schema.categorical)

    def hashes(self, batch: Batch, weights: Array) -> Array:
        return batch.hashes

    def export(self, i: int) -> Entry:
        column, kind = self.schema.fields[i]
        details: dict[str, Entry] = {
            "value": {"numeric": column in self.schema.numeric},
            "bin": {"shift": self.schema.shift(column)},
            "hour": {"loose": self.schema.loose_time},
        }
        if self.schema.time_of_day:
            details["hour"]["time_of_day"] = self.schema.title(self.schema.time_of_day)
        return super().export(i) | {"normalisation": self.schema.normalisation} | details[kind]

    def add_to_graph(self, features: "GraphFeatures") -> None:
        features.add(len(self.fields), features.inputs.hashes())

    def describer(self, i: int, rows: Batch) -> Describe:
        values = ValueKeys(self.schema, self.schema.fields[i])
        keys = values.keys(rows)
        return lambda row, slot: values.name(int(keys[row]), cells_of(rows).cell(row, values.field.column))


def column_fields(schema: Schema) -> dict[str, int]:
    """The field that stands for each column: its value if it has one, else its bin or hour."""
    return {field.column: at for at, field in enumerate(schema.fields)}  # "value" sorts last


def find_field(name: str, known: dict[str, int], option: str) -> int:
    if normalise(name) not in known:
        raise UsageError(f"{option}: {name!r} is not a feature that it can use; those are {', '.join(known)}")
    return known[normalise(name)]


def time_column(schema: Schema, option: str) -> str:
    if not schema.time:
        raise UsageError(f"{option} needs a time column, and none was found; name it with --time")
    return schema.time
