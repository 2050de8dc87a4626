"""The head's part of the ONNX graph, from its entries in the JSON export. docs/export.md has the equations."""

from collections.abc import Sequence

import numpy as np

from onlinectr.model.export.onnx_learners import RowContext
from onlinectr.model.features.transform import Entry
from onlinectr.model.graph.builder import Tensor
from onlinectr.model.graph.graph_features import GraphFeatures
from onlinectr.model.graph.inputs import GraphInputs


def row_context(inputs: GraphInputs, clock: Entry, level: Entry, base: float) -> RowContext:
    ages = inputs.graph.tensor([clock["default_age"]], np.float32)
    if clock["column"]:
        ages = abs(inputs.times - clock["now"]).astype(np.float32).where(inputs.has_times, ages)
    shifts = inputs.graph.tensor([level["lasting"]], np.float32)
    if level["half_life"]:
        half_lives = ages / level["half_life"]
        squares = half_lives * half_lives
        shifts = shifts + (level["level"] - level["lasting"]) / (squares * squares + 1)
    return RowContext(ages, shifts, shifts + base)


def with_passing_parts(logits: Tensor, features: GraphFeatures, parts: Sequence[Entry], now: Tensor) -> Tensor:
    """`now` is the clock's reading at each row's time. The parts' tables follow each other, and are read at once."""
    parts = [part for part in parts if len(part["slots"])]
    if not parts:
        return logits
    size = parts[0]["size"]
    fields = np.array([part["field"] or 0 for part in parts])
    masks = np.array([[0 if part["field"] is None else size - 1] for part in parts])  # the bias has only slot 0
    firsts = size * np.arange(len(parts))
    slots = features.hashes_of(fields).op("BitwiseAnd", masks) + firsts[:, None]
    listed = np.concatenate([first + part["slots"] for first, part in zip(firsts, parts, strict=True)])
    places = slots.places_in(listed)
    means, variances, times = (
        places.look_up(np.concatenate([*(part[name] for part in parts), [0]], dtype=np.float32))
        for name in ("means", "variances", "times")
    )
    kept = ((now - times).maximum(0) * [[-part["rate"]] for part in parts]).op("Exp")
    curve = (logits * 0.5).op("Tanh") * 0.5
    return logits + (kept * (means + kept * variances * curve)).sum(0)


def with_source_rates(probabilities: Tensor, features: GraphFeatures, sources: Sequence[Entry]) -> Tensor:
    """The rates of the sources that `--denoise` has flagged."""
    if not sources:
        return probabilities
    fields = np.unique([source["field"] for source in sources])
    keys = features.hashes_of(fields) + (fields[:, None] << 32)
    places = keys.places_in(np.array([source["field"] << 32 | source["hash"] for source in sources]))
    rates = places.look_up(np.array([*(source["probability"] for source in sources), 0], np.float32)).max(0)
    return rates.where(rates > 0, probabilities)
