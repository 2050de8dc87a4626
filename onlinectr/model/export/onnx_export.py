"""`export --format onnx`: a model as a graph that onnxruntime runs on a row's cells. docs/onnx.md has its inputs."""

import numpy as np
import orjson

from onlinectr.model.export.json_export import age_entries, member_entries
from onlinectr.model.export.onnx_head import row_context, with_passing_parts, with_source_rates
from onlinectr.model.export.onnx_learners import LINKS, slot_table
from onlinectr.model.graph.builder import Tensor
from onlinectr.model.graph.graph_features import GraphFeatures
from onlinectr.model.graph.inputs import GraphInputs
from onlinectr.model.graph.weights import look_up_weights
from onlinectr.model.learners.maths import LIMIT
from onlinectr.model.model import Model


def as_onnx(model: Model, checkpoint: str) -> bytes:
    """`checkpoint` is the id to record."""
    inputs = GraphInputs(model.schema, model.layout)
    features = GraphFeatures(inputs, model.options.bits)
    for transform in model.features.transforms:
        transform.add_to_graph(features)
    logits = logits_in_graph(model, features).clip(-LIMIT, LIMIT)
    probabilities = 1 / (1 + (-logits).op("Exp"))  # Sigmoid is a rough approximation for small probabilities
    probabilities = with_source_rates(probabilities, features, model.source_rates.export())
    columns = {values.name: "double" if values.dtype == np.float64 else "string" for values in inputs.given.values()}
    metadata = {"checkpoint": checkpoint, "columns": orjson.dumps(columns).decode()}
    return inputs.graph.finish(inputs.stacked([probabilities]).take(0), "probability", metadata)


def logits_in_graph(model: Model, features: GraphFeatures) -> Tensor:
    members = list(member_entries(model))
    weights = look_up_weights(features, list(map(slot_table, members)))
    head = age_entries(model)
    if not head:
        return LINKS[members[0]["link"]](members[0], weights[0], None).logits
    rows = row_context(features.inputs, head["clock"], head["level"], float(model.features.prior.current()))
    logits = rows.priors * (1 - sum(member["share"] for member in members)) + model.ensemble.intercept()
    for member, own_weights in zip(members, weights, strict=True):
        own = LINKS[member["link"]](member, own_weights, rows)
        logits = logits + own.logits.clip(-LIMIT, LIMIT) * member["share"]
        if own.effects is not None:
            logits = logits + own.effects
    return with_passing_parts(logits, features, head["passing"], rows.ages + head["clock"]["elapsed"])
